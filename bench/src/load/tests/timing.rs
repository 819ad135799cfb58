use std::sync::Arc;

use serde_json::json;
use tokio::sync::Semaphore;

use super::mock::Fault;
use super::*;

#[tokio::test(start_paused = true)]
async fn the_role_chunk_is_no_token_and_a_chunk_is_not_one_token() {
    let call = json!({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]});
    for delta in
        [json!({"content": "a b c d"}), json!({"reasoning_content": "a"}), json!({"reasoning": "a"}), call]
    {
        let mock = Mock { tokens_per_chunk: 4, delta, ..Mock::default() };
        let run = run(&mock, &Plan { sizes: sizes("100", "40"), ..plan(Pace::Users(3), 5) }).await.run;
        // Ten chunks: the first at 500 ms, and the last at 860.
        assert_near(run.ttft_ms.unwrap().p50, 500.0);
        assert_near(run.chunk_gap_ms.unwrap().p99, 40.0);
        assert_near(run.itl_ms.unwrap().mean, 10.0);
        assert_near(run.request_ms.unwrap().p95, 860.0);
        assert_eq!((run.requests.sent, run.requests.good, run.finish_reasons["length"]), (18, 18, 18));
        assert_near(run.duration_s, 6.0 * 0.86);
        assert_near(run.generation_tokens_per_s, 3.0 * 40.0 / 0.86);
        assert_near(run.prompt_tokens_per_s, 3.0 * 100.0 / 0.86);
    }
}

#[tokio::test(start_paused = true)]
async fn without_usage_chunks_are_counted_and_the_report_says_so() {
    let mock = Mock { tokens_per_chunk: 4, has_usage: false, ..Mock::default() };
    let report =
        run(&mock, &Plan { sizes: sizes("100", "40"), requests: Some(2), ..plan(Pace::Users(1), 60) }).await;
    assert_eq!((report.run.tokens.generated, report.run.cache_hit_rate), (20, None));
    assert!(report.to_text().contains("2 replies had no usage"));
}

#[tokio::test(start_paused = true)]
async fn waiting_in_the_client_counts() {
    let limits = Limits { ttft: Some(ms(2000)), ..Limits::default() };
    let run =
        run(&Mock::default(), &Plan { max_in_flight: 1, limits, ..plan(Pace::Rate(10.0), 10) }).await.run;
    // Request n is due at 100 n ms and sent at 500 n.
    let ttft = run.ttft_ms.unwrap();
    assert_near(ttft.mean, 500.0 + 400.0 * 49.5);
    assert_near(ttft.p50, 500.0 + 400.0 * 49.0);
    assert_near(ttft.p95, 500.0 + 400.0 * 94.0);
    assert_near(ttft.p99, 500.0 + 400.0 * 98.0);
    assert_near(run.client_wait_ms.unwrap().max, 400.0 * 99.0);
    assert_near(run.service_ms.unwrap().max, 500.0);
    assert_near(run.offered_per_s.unwrap(), 10.0);
    assert_near(run.requests_per_s, 2.0);
    assert_near(run.goodput_per_s, 4.0 / 50.0);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_in_the_client_ends_at_the_timeout() {
    let plan = Plan { max_in_flight: 1, timeout: ms(3000), ..plan(Pace::Rate(10.0), 10) };
    let run = run(&Mock::default(), &plan).await.run;
    assert!(run.duration_s <= 13.0);
    assert_eq!((run.requests.sent, run.requests.succeeded, run.failures["timeout"].count), (100, 7, 93));
}

#[tokio::test(start_paused = true)]
async fn failures_are_counted_by_kind_and_kept_out_of_the_times() {
    let fault =
        |number| [Fault::Refuse, Fault::ErrorEvent, Fault::CutOff, Fault::Hang].get(number % 10).copied();
    let plan = Plan { timeout: ms(1000), ..plan(Pace::Rate(10.0), 10) };
    let run = run(&Mock { fault, ..Mock::default() }, &plan).await.run;
    let kinds = Vec::from_iter(run.failures.iter().map(|(kind, failures)| (kind.as_str(), failures.count)));
    assert_eq!(kinds, [("HTTP 429", 10), ("cut off", 10), ("error in the stream", 10), ("timeout", 10)]);
    assert_eq!(run.failures["error in the stream"].example, "the worker failed");
    assert_eq!((run.requests.succeeded, run.tokens.generated, run.failure_rate), (60, 60, 0.4));
    assert_near(run.request_ms.unwrap().mean, 500.0);
    assert_near(run.goodput_per_s, 60.0 / 10.4);
}

#[tokio::test(start_paused = true)]
async fn a_closed_loop_does_not_spin_on_refusals() {
    let mock = Mock { fault: |_| Some(Fault::Refuse), ..Mock::default() };
    assert_eq!(run(&mock, &plan(Pace::Users(2), 1)).await.run.requests.failed, 20);
}

#[tokio::test(start_paused = true)]
async fn poisson_arrivals_have_the_rate_and_exponential_gaps() {
    let mock = Mock::default();
    run(&mock, &Plan { arrivals: Arrivals::Poisson, sizes: sizes("12", "1"), ..plan(Pace::Rate(5.0), 100) })
        .await;
    let gaps = Vec::from_iter(mock.received().windows(2).map(|pair| pair[1].0 - pair[0].0));
    assert_eq!(gaps.len(), 499);
    for (gap, expected) in [(50, 0.221), (200, 0.632), (600, 0.950)] {
        let share = gaps.iter().filter(|&&other| other < ms(gap)).count() as f64 / 499.0;
        assert!((share - expected).abs() < 0.05, "{share} of the gaps are under {gap} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_finds_the_capacity_from_below_and_from_above() {
    for first in [1.0, 40.0] {
        // Three slots of 500 ms serve six requests a second.
        let mock = Mock { slots: Arc::new(Semaphore::new(3)), ..Mock::default() };
        let limits = Limits { ttft: Some(ms(510)), ..Limits::default() };
        let report =
            run(&mock, &Plan { sweep: true, limits, sizes: sizes("12", "1"), ..plan(Pace::Rate(first), 5) })
                .await;
        let highest = report.sweep.unwrap().highest_rate.unwrap();
        assert!((6.0 / 1.1..6.05).contains(&highest), "{highest}");
        assert_eq!(report.run.requests.sent, (highest * 5.0).round() as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_gives_up_on_limits_that_cannot_be_met() {
    let limits = Limits { request: Some(ms(400)), ..Limits::default() };
    let report = run(&Mock::default(), &Plan { sweep: true, limits, ..plan(Pace::Rate(1.0), 5) }).await;
    assert!(report.to_text().contains("No rate had 95.0% of requests within the limits"));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_run_waits_for_its_requests_and_reports_them() {
    // The probes take a second.
    let stop = tokio::time::sleep(ms(3050));
    let run = crate::load::run(Mock::default(), &plan(Pace::Rate(10.0), 60), stop).await.unwrap().run;
    assert_eq!((run.requests.sent, run.requests.succeeded), (21, 21));
    assert_near(run.duration_s, 2.5);
}

#[tokio::test(start_paused = true)]
async fn the_timeline_has_both_views() {
    fn llama_server(t: f64) -> String {
        let (prompt, generated) = (300.0 * t, 20.0 * t);
        format!(
            "# TYPE llamacpp:prompt_tokens_total counter\nllamacpp:prompt_tokens_total {prompt}\n\
             llamacpp:tokens_predicted_total {generated}\nllamacpp:requests_processing 4\nllamacpp:requests_deferred 1\n"
        )
    }
    fn vllm(t: f64) -> String {
        let figures = [
            ("prompt_tokens_total", 150.0 * t),
            ("generation_tokens_total", 10.0 * t),
            ("num_requests_running", 2.0),
            ("num_requests_waiting", 0.5),
            ("kv_cache_usage_perc", 0.25),
        ];
        let line = |engine, (name, value)| {
            format!("vllm:{name}{{engine=\"{engine}\",model_name=\"a }} 1\"}} {value:e} 17\n")
        };
        figures.into_iter().flat_map(|figure| [line(0, figure), line(1, figure)]).collect()
    }
    for (page, cache_use) in [(llama_server as fn(f64) -> String, None), (vllm, Some(0.25))] {
        let mock = Mock { metrics: Some(page), between_chunks: ms(100), ..Mock::default() };
        let timeline =
            run(&mock, &Plan { sizes: sizes("40", "5"), ..plan(Pace::Rate(10.0), 6) }).await.run.timeline;
        let (client, server) = (&timeline.client[2], &timeline.server[2]);
        assert_eq!((client.t, server.t), (3.0, 3.0));
        assert_near(client.prompt_tokens_per_s, 400.0);
        assert_near(client.generation_tokens_per_s, 50.0);
        assert_near(client.in_progress, 9.0);
        assert_near(server.prompt_tokens_per_s.unwrap(), 300.0);
        assert_near(server.generation_tokens_per_s.unwrap(), 20.0);
        assert_eq!((server.running, server.waiting, server.cache_use), (Some(4.0), Some(1.0), cache_use));
    }
}
