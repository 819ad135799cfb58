//! What an installed binary says of itself.

use std::process::Command;

use crate::process::{assert_refused, command};

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_binary_the_changelog_and_the_chart_have_one_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(printed(&mut command("--version")), format!("reprise {version}\n"));
    assert!(include_str!("../../CHANGELOG.md").contains(&format!("\n## {version}\n")));
    let chart = include_str!("../../deploy/helm/reprise/Chart.yaml");
    let app_version = chart.lines().find_map(|line| line.strip_prefix("appVersion: ")).unwrap();
    assert_eq!(app_version.trim_matches('"'), version);
}

#[test]
fn bash_completes_commands_flags_and_values() {
    const PRESS_TAB: &str = r#"
        source <("$0" completions bash)
        COMP_WORDS=(reprise "$@") COMP_CWORD=$#
        _reprise reprise "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("wor", "worker"),
        ("serve --cache-d", "--cache-dir --cache-dir-size"),
        ("bench mock-worker --tok", "--tokenizer"),
        ("bench run --scenario sh", "sharegpt"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", PRESS_TAB, env!("CARGO_BIN_EXE_reprise")]).args(typed.split(' '));
        assert_eq!(printed(&mut bash).trim(), offered);
    }
}

#[test]
fn other_shells_get_a_script_or_the_list_of_those_known() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(printed(&mut command(&format!("completions {shell}"))).contains("cache-dir-size"), "{shell}");
    }
    assert_refused("completions csh", "bash, elvish, fish");
}
