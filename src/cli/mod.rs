//! The `routineload` command line: argument parsing, the async runtime, and one module for each subcommand.
//!
//! Doc comments on the types that derive clap's traits become `--help`, so they are written for users. Notes for
//! developers on those types are plain `//` comments.

mod audit;
mod check;
mod completions;
mod dlq_topic;
mod explain;
mod import;
mod init;
pub mod job_ref;
mod operator;
mod peek;
mod redrive;
mod run;
mod secret_reload;
mod topic_filter;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Kafka to Apache Doris and StarRocks, exactly once.
#[derive(Parser)]
#[command(name = "routineload", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sample a topic, and print a table and a job that load it
    Init(Box<init::Args>),
    /// Run the Kubernetes controller
    Operator(operator::Args),
    /// Run one job's loader without Kubernetes, from the manifests that kubectl would apply
    Run(run::Args),
    /// Validate manifests as the API server would and, with --live, try them on Kafka and the table
    Check(check::Args),
    /// Say why a job is behind, who holds a target's slots, or which jobs need attention
    Explain(explain::Args),
    /// Show one message of a job's topic, and the rows or the error that it gives
    Peek(peek::Args),
    /// Load a job's dead letters after a fix, each once
    Redrive(redrive::Args),
    /// Compare a job's topic with its table, and account for every offset
    Audit(audit::Args),
    /// Turn Routine Load jobs into manifests, on standard output
    Import(import::Args),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
    /// What the operator starts in a job's pods
    #[command(hide = true)]
    Loader(run::PodArgs),
}

// The value of `--output`, for the commands that can also print JSON.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Each Kafka client opens several file descriptors for each broker, and a container's soft limit is often
    // 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    // A loader does its heavy work on its lanes' own threads. A single-threaded runtime is enough for the rest,
    // and costs less when idle.
    let mut runtime = match command {
        Command::Operator(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = runtime
        // Each Kafka admin request blocks a thread, and requests to unreachable clusters must not exhaust the
        // pool.
        .max_blocking_threads(8192)
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch(command));
            // Do not wait for blocking threads: a request may still be waiting for an unreachable broker.
            // `shutdown_background` would detach them as they exit, which can crash glibc's `pthread_detach`.
            std::mem::forget(runtime);
            result
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Operator(args) => operator::run(args).await,
        Command::Run(args) => run::standalone(args).await,
        Command::Check(args) => Box::pin(check::run(args)).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Peek(args) => Box::pin(peek::run(args)).await,
        Command::Init(args) => Box::pin(init::run(*args)).await,
        Command::Redrive(args) => redrive::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::Completions(args) => completions::run(&args),
        Command::Loader(args) => run::pod(args).await,
    }
}
