//! Sends an unconfirmed batch again with the same ids. See test_stream_clients.py.

use std::{env, error::Error, time::Duration};

use futures_util::StreamExt;
use rabbitmq_stream_client::Environment;
use rabbitmq_stream_client::types::{Message, OffsetSpecification};
use tokio::time::{sleep, timeout};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BATCH: u64 = 100;

async fn publish(port: u16, stream: &str, confirmed: &mut u64, count: u64) -> Result<Environment> {
    let node = Environment::builder().host("127.0.0.1").port(port).build().await?;
    let mut producer = node.producer().name("numbers").build(stream).await?;
    while *confirmed < count {
        let numbers = (*confirmed).max(1)..=*confirmed + BATCH;
        let message = |n: u64| Message::builder().body(n.to_string()).publishing_id(n).build();
        let sent = producer.batch_send_with_confirm(numbers.clone().map(message).collect());
        let statuses = timeout(Duration::from_secs(3), sent).await??;
        if statuses.iter().filter(|status| status.confirmed()).count() != numbers.clone().count() {
            return Err("not confirmed".into());
        }
        numbers.filter(|n| n > confirmed).for_each(|n| println!("confirmed {n}"));
        *confirmed += BATCH;
    }
    producer.close().await?;
    Ok(node)
}

async fn consume(node: Environment, stream: &str, last: &str) -> Result<()> {
    let mut consumer = node.consumer().offset(OffsetSpecification::First).build(stream).await?;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        let body = str::from_utf8(delivery.message().data().ok_or("no body")?)?;
        println!("received {body}");
        if body == last {
            break;
        }
    }
    Ok(())
}

async fn run(stream: &str, count: &str, ports: &[String]) -> Result<()> {
    let mut confirmed = 0;
    for port in ports.iter().cycle() {
        match publish(port.parse()?, stream, &mut confirmed, count.parse()?).await {
            Ok(node) => return consume(node, stream, count).await,
            Err(error) => eprintln!("{error:?}"),
        }
        println!("reconnecting");
        sleep(Duration::from_millis(200)).await;
    }
    Err("no ports".into())
}

#[tokio::main]
async fn main() -> Result<()> {
    let words: Vec<String> = env::args().collect();
    timeout(Duration::from_secs(60), run(&words[1], &words[2], &words[3..])).await?
}
