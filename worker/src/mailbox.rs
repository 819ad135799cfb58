//! The only way to reach a replica from outside its thread.

use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::replica::Replica;

const CAPACITY: usize = 1024;

pub type Call = Box<dyn FnOnce(&mut Replica) + Send>;

#[derive(Clone)]
pub struct Mailbox(mpsc::Sender<Call>);

impl Mailbox {
    pub fn new() -> (Self, mpsc::Receiver<Call>) {
        let (calls, receiver) = mpsc::channel(CAPACITY);
        (Self(calls), receiver)
    }

    /// Has the replica run `work` between two steps, after whatever was posted before.
    pub async fn post(&self, work: impl FnOnce(&mut Replica) + Send + 'static) -> Result<(), Status> {
        self.0.send(Box::new(work)).await.map_err(|_| stopped())
    }

    /// Also waits for the result.
    pub async fn call<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Replica) -> R + Send + 'static,
    ) -> Result<R, Status> {
        let (result, receiver) = oneshot::channel();
        self.post(|replica| drop(result.send(work(replica)))).await?;
        receiver.await.map_err(|_| stopped())
    }
}

pub fn stopped() -> Status {
    Status::unavailable("the replica has stopped")
}
