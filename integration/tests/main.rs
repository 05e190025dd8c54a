//! Black-box tests. Each talks to a real mesh, as a client would, with a tenant of its own.

mod access;
mod cli;
mod crashes;
mod dev;
mod exec;
mod files;
mod grpcurl;
mod harness;
mod images;
mod lifecycle;
mod manual;
mod quotas;
mod snapshots;
mod telemetry;
mod tenants;
mod volumes;
