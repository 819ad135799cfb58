//! The grammar of a whole reply: free reasoning, then the answer or the calls.

use super::lark::{Lark, TEXT, any_of, literal};
use super::{Answer, Calls, Constraint, arguments, check_size, gbnf, gemma, schema};
use crate::reply::CallFormat;
use crate::reply::markers::{ANALYSIS, ARGUMENTS, ASSISTANT, END, FINAL};
use crate::{Opening, Syntax, Tokenizer, Tool};

const GAP: &str = r"/\n{1,2}/?";

pub fn write(
    constraint: Constraint,
    syntax: &Syntax,
    opening: Opening,
    tokenizer: &Tokenizer,
) -> Result<String, String> {
    let mut lark = Lark::new(syntax);
    let is_harmony = syntax.format.calls == Some(CallFormat::Harmony);
    let mut answer = match constraint.answer {
        Answer::Gbnf(source) => {
            check_size(source)?;
            let root = gbnf::translate(source, &mut lark, tokenizer)?;
            if syntax.format.reasoning.is_some_and(|[_, close]| source.contains(close))
                || is_harmony && source.contains("<|channel|>")
            {
                // It describes the reasoning too.
                return Ok(lark.finish(&root));
            }
            root
        }
        Answer::Json(schema) => lark.json(&schema::for_answer(schema)?),
        Answer::Free if syntax.format.calls == Some(CallFormat::Llama) => r"/\s*[^{\s](?s:.*)/".to_owned(),
        Answer::Free => TEXT.to_owned(),
    };
    if is_harmony {
        answer = format!("{} {answer}", lark.marker(FINAL));
    }
    let body = match (constraint.answer, constraint.calls.zip(syntax.format.calls)) {
        // A grammar that comes with tools is for the calls too.
        (_, None) | (Answer::Gbnf(_), _) => answer,
        (kind, Some((calls, format))) => {
            let [opener, _] = format.tags();
            let may_follow_text = matches!(kind, Answer::Free) && !calls.required && !opener.is_empty();
            let opener = if may_follow_text { lark.until(opener) } else { lark.marker(opener) };
            let calls_rule = format!("{opener} {}", after_opener(&mut lark, calls, format)?);
            if calls.required { calls_rule } else { any_of([answer, calls_rule]) }
        }
    };
    let reasoning = match (syntax.format.reasoning, opening) {
        (None, _) | (_, Opening::Answer) => String::new(),
        _ if is_harmony => {
            format!("({} {} {})?", lark.marker(ANALYSIS), lark.until(END), lark.marker(ASSISTANT))
        }
        (Some([_, close]), Opening::Reasoning) => format!("{} {GAP}", lark.until(close)),
        (Some([open, close]), Opening::Free) => {
            format!("({} {} {GAP})?", lark.marker(open), lark.until(close))
        }
    };
    let grammar = lark.finish(&format!("{reasoning} {body}"));
    check_size(&grammar).map(|()| grammar)
}

fn after_opener(lark: &mut Lark, calls: Calls, format: CallFormat) -> Result<String, String> {
    let options = calls.tools.iter().map(|tool| {
        // Each tool's rules may repeat its definitions, so do not wait until the end.
        check_size(lark.source())?;
        call(lark, tool, format).map_err(|problem| format!("has the tool {:?}, which {problem}", tool.name))
    });
    let options = any_of(options.collect::<Result<Vec<_>, _>>()?);
    let call = lark.rule(&options);
    let [opener, closer] = format.tags();
    let (before, between, after) = match format {
        CallFormat::Hermes | CallFormat::Xml => {
            ("\n", format!("\n{closer}\n{opener}\n"), format!("\n{closer}"))
        }
        CallFormat::MistralList | CallFormat::Nemotron => ("[", ", ".to_owned(), format!("]{closer}")),
        _ => ("", format!("{closer}{opener}"), closer.to_owned()),
    };
    let more = match calls.several && format.allows_several() {
        true => format!("({} {call})*", lark.marker(&between)),
        false => String::new(),
    };
    Ok(format!("{} {call} {more} {}", literal(before), lark.marker(&after)))
}

fn call(lark: &mut Lark, tool: &Tool, format: CallFormat) -> Result<String, String> {
    let name = &tool.name;
    let (before, after) = match format {
        CallFormat::Xml => (literal(&format!("<function={name}>\n")), "</function>"),
        CallFormat::Gemma => (literal(&format!("call:{name}")), ""),
        CallFormat::MistralNamed => (lark.marker(&format!("{name}{ARGUMENTS}")), ""),
        CallFormat::Harmony => {
            // The model writes the first, and its template the second.
            let headers = [
                format!("<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"),
                format!(" to=functions.{name}<|channel|>commentary json<|message|>"),
            ];
            (any_of(headers.map(|header| lark.marker(&header))), "")
        }
        CallFormat::Llama => (literal(&format!("{{\"name\": {}, \"parameters\": ", literal(name))), "}"),
        _ => (literal(&format!("{{\"name\": {}, \"arguments\": ", literal(name))), "}"),
    };
    let arguments = match format {
        CallFormat::Xml => arguments::xml(lark, tool)?,
        CallFormat::Gemma => gemma::arguments(lark, tool)?,
        _ => arguments::json(lark, tool)?,
    };
    Ok(format!("{before} {arguments} {}", literal(after)))
}
