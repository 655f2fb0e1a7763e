//! The server on the tiny model, over loopback sockets.

mod apis;
mod bad_input;
mod client;
mod clients;
mod completions;
mod extremes;
mod forms;
mod load;
mod log;
mod models;
mod protocol;
mod retrieval;
mod routes;
#[path = "../../../../tests/scripted.rs"]
mod scripted;
mod thinking;
