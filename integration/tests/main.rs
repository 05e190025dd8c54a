//! Black-box tests. Each talks to a real mesh, as a client would, with a tenant of its own.

mod harness;

mod access;
mod crashes;
mod dev;
mod lifecycle;
mod quotas;
mod snapshots;
mod telemetry;
mod tenants;
mod volumes;

mod cli;
mod exec;
mod files;
mod grpcurl;
mod images;
