use super::mock::Fault;
use super::*;
use crate::report::{Comparison, Gate, Style};

async fn compare(
    other: Mock,
    other_plan: Plan,
    percent: f64,
    figures: &[&str],
) -> Result<Vec<String>, String> {
    let baseline = run(&Mock::default(), &plan(Pace::Rate(2.0), 20)).await;
    let comparison =
        Comparison::new(("old".into(), baseline), vec![("new".into(), run(&other, &other_plan).await)]);
    let gate = Gate { tolerance: percent / 100.0, figures: figures.iter().map(|&key| key.into()).collect() };
    comparison.regressions(&gate).map_err(|error| error.to_string())
}

fn taking(milliseconds: u64) -> Mock {
    Mock { first_token: ms(milliseconds), ..Mock::default() }
}

#[tokio::test(start_paused = true)]
async fn a_comparison_fails_on_what_is_worse_by_more_than_the_tolerance() {
    let same = || plan(Pace::Rate(2.0), 20);
    assert_eq!(compare(taking(540), same(), 10.0, &[]).await, Ok(vec![]));
    assert_eq!(compare(taking(100), same(), 10.0, &[]).await, Ok(vec![]));
    assert_eq!(
        compare(taking(560), same(), 10.0, &[]).await.unwrap()[0],
        "new: ttft_ms.p50 went from 500 to 560"
    );
    assert_eq!(compare(taking(560), same(), 10.0, &["requests_per_s"]).await, Ok(vec![]));
    assert_eq!(compare(taking(9000), same(), 10.0, &["requests_per_s"]).await.unwrap().len(), 1);

    let once = Mock { fault: |number| (number == 3).then_some(Fault::CutOff), ..Mock::default() };
    assert_eq!(compare(once, same(), 10.0, &[]).await.unwrap(), ["new: failure_rate went from 0.0% to 2.5%"]);
    let always = Mock { fault: |_| Some(Fault::Refuse), ..Mock::default() };
    assert_eq!(
        compare(always, same(), 10.0, &["ttft_ms.p99"]).await.unwrap(),
        ["new: ttft_ms.p99 went from 500 to -"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_could_not_fail_is_refused() {
    for (rate, figure, cause) in [
        (1.0, "ttft_ms.p50", "different work"),
        (2.0, "ttft.p50", "no figure \"ttft.p50\""),
        (2.0, "itl_ms.p50", "old has no itl_ms.p50"),
    ] {
        let message =
            compare(Mock::default(), plan(Pace::Rate(rate), 20), 10.0, &[figure]).await.unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_run_reads_back_and_sits_beside_another() {
    let (folder, plan) = (tempfile::tempdir().unwrap(), plan(Pace::Users(1), 2));
    let (path, json) = (folder.path().join("run.json"), run(&taking(400), &plan).await.to_json());
    std::fs::write(&path, format!("\u{feff}{}", json.replace('\n', "\r\n"))).unwrap();
    let others = vec![("new".into(), run(&taking(500), &plan).await)];
    let table = Comparison::new(("old".into(), Report::read(&path).unwrap()), others).table();
    assert!(table.render(Style::Markdown).contains("| First token, p50, ms | 400 | 500  (+25.0%) |"));

    for (text, cause) in
        [(json.replace("\"format\": 1", "\"format\": 2"), "a later reprise"), ("{}".into(), "not from")]
    {
        std::fs::write(&path, text).unwrap();
        assert!(Report::read(&path).unwrap_err().to_string().contains(cause));
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_words_stay_text_in_every_report() {
    let mock = Mock { fault: |number| (number == 0).then_some(Fault::Refuse), ..Mock::default() };
    let report = run(&mock, &Plan { model: Some("<script>".into()), ..plan(Pace::Users(1), 3) }).await;
    let (html, markdown) = (report.to_html(), report.to_markdown());
    assert!(html.contains("slow &#60;b&#62;down") && !html.contains("<script") && !html.contains("<b>"));
    assert!(markdown.contains(r"| HTTP 429 | slow \<b\>down\</b\> \| now \[2J | 1 |"), "{markdown}");
    assert!(!report.to_text().contains('\u{1b}'));
    assert_eq!((html.matches("<svg").count(), markdown.matches("```mermaid").count()), (4, 4));
}
