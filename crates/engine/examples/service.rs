//! An async service whose clients share one model: `service MODEL`.
//!
//! The runtime has a single thread, and still every client makes progress: the model computes on
//! threads of its own, and batches whatever requests are open.

use std::error::Error;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::task::{JoinSet, spawn_blocking};
use trefoil::{Event, Model, Request};

const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Service {
    model: Model,
}

impl Service {
    /// Loading blocks, so it happens off the runtime's thread.
    async fn start(source: String) -> Result<Self, Box<dyn Error>> {
        let load = move || Model::load(source).and_then(|model| model.warm_up().map(|()| model));
        Ok(Self { model: spawn_blocking(load).await?? })
    }

    /// If the caller goes away, the stream is dropped and the model stops working on it.
    async fn complete(self, opening: &'static str) -> trefoil::Result<String> {
        let mut request = Request::text(opening).max_tokens(24);
        request.deadline = Some(Instant::now() + TIME_LIMIT);
        let mut events = self.model.stream(request);
        let mut text = opening.to_owned();
        while let Some(event) = events.next().await {
            if let Event::Text(piece) = event? {
                text += &piece;
            }
        }
        Ok(text)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let service = Service::start(std::env::args().nth(1).ok_or("usage: service MODEL")?).await?;
    let openings = ["It is a truth", "Her mother was", "The next morning"];
    let mut clients: JoinSet<_> =
        openings.map(|opening| service.clone().complete(opening)).into_iter().collect();
    while let Some(reply) = clients.join_next().await {
        println!("{:?}", reply??);
    }
    Ok(())
}
