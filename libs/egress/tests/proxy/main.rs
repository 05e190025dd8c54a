//! The real program behind real gates, with scripted servers. Each test has a network with no way
//! out, and its own hosts file. They need root, `ip` and `nft`.

mod denials;
mod guest;
mod http1;
mod http2;
mod load;
mod passing;
mod talk;
mod world;
