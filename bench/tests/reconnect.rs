//! A server that closes connections without saying that it will.

use reprise_bench::load::{Endpoint, Http};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Answers so many requests on each connection, and hangs up on the next.
async fn client_of_server_that_answers(count: usize) -> Http {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut lines, mut answered) = (BufReader::new(connection).lines(), 0);
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.is_empty() && answered == count {
                        return;
                    } else if line.is_empty() {
                        lines
                            .get_mut()
                            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                            .await
                            .unwrap();
                        answered += 1;
                    }
                }
            });
        }
    });
    Http::new(&url, None, None).unwrap()
}

#[tokio::test]
async fn a_kept_connection_that_closes_is_no_failure() {
    let client = client_of_server_that_answers(1).await;
    for _ in 0..6 {
        assert_eq!(client.call("/", None).await.err(), None);
    }
}

#[tokio::test]
async fn a_new_connection_that_closes_is_one() {
    let client = client_of_server_that_answers(0).await;
    assert_eq!(client.call("/", None).await.err().unwrap().kind, "connection");
}
