//! The server on the tiny model, over loopback sockets.

mod bad_input;
mod client;
mod clients;
mod extremes;
mod forms;
mod load;
mod models;
mod protocol;
mod retrieval;
mod routes;
mod thinking;
