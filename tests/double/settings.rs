//! The `TASKWEFT_DOUBLE_*` variables.

use std::env;
use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::state::violation;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    devices: number("DEVICES", 2).min(2),
    memory: number("MEMORY", 1 << 30),
    jitter_micros: number("JITTER", 200),
    cuda_version: number("CUDA_VERSION", 13_090),
    hip_version: number("HIP_VERSION", 60_342_134),
    hip_queues: number("HIP_QUEUES", 0),
    no_peer: number("NO_PEER", 0) != 0,
    no_pools: number("NO_POOLS", 0) != 0,
    serial: number("SERIAL", 0) != 0,
    capturing: number("CAPTURING", 0) != 0,
    still_clock: number("STILL_CLOCK", 0) != 0,
    allow_leaks: number("ALLOW_LEAKS", 0) != 0,
    idle_kernels: number("IDLE_KERNELS", 0) != 0,
    failures: text("FAIL")
        .iter()
        .flat_map(|list| list.split(','))
        .map(Failure::parse)
        .collect(),
});

pub struct Settings {
    pub devices: c_int,
    pub memory: usize,
    pub jitter_micros: u64,
    pub cuda_version: c_int,
    pub hip_version: c_int,
    pub hip_queues: usize,
    pub no_peer: bool,
    pub no_pools: bool,
    pub serial: bool,
    pub capturing: bool,
    pub still_clock: bool,
    pub allow_leaks: bool,
    pub idle_kernels: bool,
    pub failures: Vec<Failure>,
}

/// `CALL:N` fails the Nth such call, and `CALL:N+` all from there on. `:STATUS` may follow.
pub struct Failure {
    pub call: String,
    pub turns: RangeInclusive<u64>,
    pub status: c_int,
}

impl Failure {
    fn parse(item: &str) -> Self {
        let mut fields = item.split(':');
        let call = fields.next().unwrap_or_default().to_owned();
        let turn = fields.next().unwrap_or_default();
        let first = parse("FAIL", turn.trim_end_matches('+'));
        Self {
            call,
            turns: first..=if turn.ends_with('+') { u64::MAX } else { first },
            status: fields.next().map_or(999, |status| parse("FAIL", status)),
        }
    }
}

fn text(name: &str) -> Option<String> {
    env::var(format!("TASKWEFT_DOUBLE_{name}"))
        .ok()
        .filter(|text| !text.is_empty())
}

fn number<T: FromStr>(name: &str, default: T) -> T {
    text(name).map_or(default, |text| parse(name, &text))
}

fn parse<T: FromStr>(name: &str, text: &str) -> T {
    text.parse().unwrap_or_else(|_| {
        violation(&format!(
            "TASKWEFT_DOUBLE_{name} needs a number, not {text:?}"
        ))
    })
}
