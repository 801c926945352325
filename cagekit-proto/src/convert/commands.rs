//! Programs, commands, and how they end.

use cagekit_core::{Command, Cut, Denial, Error, Exit, Limit, Output, Program, Result};

use super::{duration_from_proto, duration_to_proto, required};
use crate::v1::{self, program::Kind};

impl TryFrom<Program> for v1::Program {
    type Error = Error;

    fn try_from(program: Program) -> Result<Self> {
        let kind = match program {
            Program::Shell(script) => Kind::Shell(script),
            Program::Bash(script) => Kind::Bash(script),
            Program::Argv(names) => Kind::Argv(v1::Names { names }),
            _ => return Err(Error::invalid_argument("unknown kind of program", "upgrade cagekit")),
        };
        Ok(Self { kind: Some(kind) })
    }
}

impl TryFrom<v1::Program> for Program {
    type Error = Error;

    fn try_from(program: v1::Program) -> Result<Self> {
        Ok(match required(program.kind, "program")? {
            Kind::Shell(script) => Self::Shell(script),
            Kind::Bash(script) => Self::Bash(script),
            Kind::Argv(argv) => Self::Argv(argv.names),
        })
    }
}

/// The command's terminal and input are not a part of the message.
impl TryFrom<Command> for v1::Command {
    type Error = Error;

    fn try_from(command: Command) -> Result<Self> {
        Ok(Self {
            program: Some(command.program.try_into()?),
            env: command.env,
            cwd: command.cwd,
            user: command.user,
            timeout: command.timeout.map(duration_to_proto),
        })
    }
}

impl TryFrom<v1::Command> for Command {
    type Error = Error;

    fn try_from(message: v1::Command) -> Result<Self> {
        let mut command = Self::new(Program::try_from(required(message.program, "program")?)?);
        command.env = message.env;
        command.cwd = message.cwd;
        command.user = message.user;
        command.timeout = duration_from_proto(message.timeout)?;
        Ok(command)
    }
}

/// Returns the limit of this name, if there is one.
pub fn limit_from_proto(name: Option<&str>) -> Option<Limit> {
    let limits = [Limit::Memory, Limit::Processes, Limit::Disk];
    limits.into_iter().find(|limit| Some(limit.name()) == name)
}

impl From<Exit> for v1::Exit {
    fn from(exit: Exit) -> Self {
        Self {
            exit_code: exit.exit_code,
            signal: exit.signal,
            limit: exit.limit.map(|limit| limit.to_string()),
            timed_out: exit.timed_out,
            denials: Vec::new(),
        }
    }
}

impl From<&Output> for v1::Exit {
    fn from(output: &Output) -> Self {
        let denials = output.denials.iter().cloned().map(Into::into).collect();
        Self { denials, ..output.exit().into() }
    }
}

impl From<&v1::Exit> for Exit {
    fn from(message: &v1::Exit) -> Self {
        let mut exit = Self::with_code(0);
        exit.exit_code = message.exit_code;
        exit.signal = message.signal;
        exit.limit = limit_from_proto(message.limit.as_deref());
        exit.timed_out = message.timed_out;
        exit
    }
}

impl From<Output> for v1::Output {
    fn from(output: Output) -> Self {
        let kept = |data, cut: Option<Cut>| v1::KeptOutput {
            data,
            cut_at: cut.map_or(0, |cut| cut.at as u64),
            cut_bytes: cut.map_or(0, |cut| cut.bytes),
        };
        Self {
            exit: Some((&output).into()),
            stdout: Some(kept(output.stdout, output.stdout_cut)),
            stderr: Some(kept(output.stderr, output.stderr_cut)),
            duration: Some(duration_to_proto(output.duration)),
        }
    }
}

impl TryFrom<v1::Output> for Output {
    type Error = Error;

    fn try_from(message: v1::Output) -> Result<Self> {
        let kept = |kept: Option<v1::KeptOutput>| {
            let v1::KeptOutput { data, cut_at, cut_bytes } = kept.unwrap_or_default();
            (data, (cut_bytes > 0).then(|| Cut::new(cut_at as usize, cut_bytes)))
        };
        let exit = required(message.exit, "exit")?;
        let duration = duration_from_proto(message.duration)?.unwrap_or_default();
        let mut output =
            Self::new((&exit).into(), kept(message.stdout), kept(message.stderr), duration);
        output.denials = exit.denials.into_iter().map(Into::into).collect();
        Ok(output)
    }
}

impl From<Denial> for v1::Denial {
    fn from(denial: Denial) -> Self {
        let Denial { host, port, reason, rule, .. } = denial;
        Self { host, port: port.map(u32::from), reason, rule }
    }
}

impl From<v1::Denial> for Denial {
    fn from(message: v1::Denial) -> Self {
        let port = message.port.and_then(|port| port.try_into().ok());
        let mut denial = Self::new(message.host, port, message.reason);
        denial.rule = message.rule;
        denial
    }
}
