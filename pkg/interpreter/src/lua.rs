//! Running a customization's scripts. Each call has a Lua state of its own, with limits on time
//! and memory.

mod blocks;
mod budget;
mod convert;
mod goto;
mod library;
mod tokens;

use std::{cell::Cell, rc::Rc, time::Instant};

use flotilla_api::{MetaExt, ResourceInterpreterCustomization as Customization};
use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, VmState};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::budget::{Budget, Limit, OUT_OF_MEMORY, TIMED_OUT};
use crate::webhook::{self, Hook};

const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 200;
const PATTERNS: &str = include_str!("lua/patterns.lua");
const MAX_MESSAGE_CHARS: usize = 300;

/// An interpreter operation that a script can customize.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Replicas,
    Components,
    Revise,
    Retain,
    Reflect,
    Aggregate,
    Health,
    Dependencies,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::Replicas,
        Self::Components,
        Self::Revise,
        Self::Retain,
        Self::Reflect,
        Self::Aggregate,
        Self::Health,
        Self::Dependencies,
    ];

    /// The global that its script defines.
    pub fn function(self) -> &'static str {
        match self {
            Self::Replicas => "GetReplicas",
            Self::Components => "GetComponents",
            Self::Revise => "ReviseReplica",
            Self::Retain => "Retain",
            Self::Reflect => "ReflectStatus",
            Self::Aggregate => "AggregateStatus",
            Self::Health => "InterpretHealth",
            Self::Dependencies => "GetDependencies",
        }
    }

    pub fn source(self, customization: &Customization) -> Option<&str> {
        let scripts = &customization.spec.customizations;
        let script = match self {
            Self::Replicas => &scripts.replica_resource,
            Self::Components => &scripts.component_resource,
            Self::Revise => &scripts.replica_revision,
            Self::Retain => &scripts.retention,
            Self::Reflect => &scripts.status_reflection,
            Self::Aggregate => &scripts.status_aggregation,
            Self::Health => &scripts.health_interpretation,
            Self::Dependencies => &scripts.dependency_interpretation,
        };
        let source = script.as_ref()?.lua_script.as_str();
        Some(source).filter(|source| !source.trim().is_empty())
    }

    fn returns_object(self) -> bool {
        matches!(self, Self::Revise | Self::Retain | Self::Aggregate)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{culprit}: {step}: {cause}")]
pub struct Error {
    /// The kind and name of the customization or the webhook.
    pub culprit: String,
    pub operation: Operation,
    /// The operation, as that culprit names it.
    pub step: &'static str,
    pub cause: String,
    /// A webhook may answer otherwise next time, and a script does not.
    pub is_transient: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

fn first_line(cause: &str) -> String {
    cause.lines().next().unwrap_or_default().chars().take(MAX_MESSAGE_CHARS).collect()
}

impl Error {
    pub(crate) fn new(script: &Customization, operation: Operation, cause: &str) -> Self {
        let culprit = format!("ResourceInterpreterCustomization {}", script.metadata.name());
        Self {
            culprit,
            operation,
            step: operation.function(),
            cause: first_line(cause),
            is_transient: false,
        }
    }

    pub(crate) fn of_webhook(hook: &Hook, operation: Operation, cause: &str) -> Self {
        let culprit = format!("ResourceInterpreterWebhookConfiguration {hook}");
        Self {
            culprit,
            operation,
            step: webhook::name_of(operation),
            cause: first_line(cause),
            is_transient: true,
        }
    }

    pub(crate) fn is_timeout(&self) -> bool {
        self.cause == TIMED_OUT
    }
}

/// Compiles one of a customization's scripts, and runs nothing.
pub fn compile(script: &Customization, operation: Operation) -> Result<()> {
    let compiled = bare_state(StdLib::NONE).and_then(|lua| load(&lua, script, operation).map(drop));
    compiled.map_err(|error| Error::new(script, operation, &describe(&error)))
}

/// As [`compile`], and also makes sure that the script defines its function.
pub fn check(script: &Customization, operation: Operation) -> Result<()> {
    let defined =
        Sandbox::new(budget::FULL).and_then(|sandbox| sandbox.define(script, operation).map(drop));
    defined.map_err(|error| Error::new(script, operation, &describe(&error)))
}

/// Calls a script's function. `T` is a tuple of its results.
pub(crate) fn call<T: DeserializeOwned>(
    script: &Customization,
    operation: Operation,
    arguments: &[&Value],
) -> Result<T> {
    let metadata = &script.metadata;
    let version =
        (&metadata.uid, metadata.generation, operation.function(), operation.source(script));
    let results = budget::within(version, |budget| {
        let sandbox = match Sandbox::new(budget) {
            Ok(sandbox) => sandbox,
            Err(error) => return Ok(Err(describe(&error))),
        };
        match (sandbox.run(script, operation, arguments), sandbox.exceeded.get()) {
            (_, Some(limit)) => Err(limit),
            (Err(error), _) if describe(&error) == OUT_OF_MEMORY => Err(Limit::Memory),
            (results, None) => Ok(results.map_err(|error| describe(&error))),
        }
    });
    let results = results.unwrap_or_else(|refusal| Err(refusal.to_string()));
    let results = results.map_err(|cause| Error::new(script, operation, &cause))?;
    serde_json::from_value(results).map_err(|error| {
        // serde quotes the offending value, which may be a Secret's.
        let message = error.to_string();
        let detail = match message.rsplit_once(", expected ") {
            Some((_, wanted)) => format!("expected {wanted}"),
            None => message.split('"').next().unwrap_or_default().into(),
        };
        Error::new(script, operation, &format!("its result has the wrong shape: {detail}"))
    })
}

fn bare_state(libraries: StdLib) -> mlua::Result<Lua> {
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    lua.set_memory_limit(budget::FULL.bytes)?;
    Ok(lua)
}

fn load(lua: &Lua, script: &Customization, operation: Operation) -> mlua::Result<Function> {
    let source = operation.source(script).unwrap_or_default();
    if source.starts_with('\x1b') {
        return Err(mlua::Error::runtime("it is bytecode, not Lua"));
    }
    let rewritten = goto::rewrite(source).map_err(mlua::Error::runtime)?;
    lua.load(rewritten.as_deref().unwrap_or(source)).set_name("=line").into_function()
}

/// The state of one call.
struct Sandbox {
    lua: Lua,
    budget: Budget,
    exceeded: Rc<Cell<Option<Limit>>>,
}

impl Sandbox {
    fn new(budget: Budget) -> mlua::Result<Self> {
        let lua = bare_state(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS)?;
        Ok(Self { lua, budget, exceeded: Rc::default() })
    }

    /// Sandboxes the state, starts its timer, and runs a script far enough to define its function.
    fn define(&self, script: &Customization, operation: Operation) -> mlua::Result<Function> {
        let Self { lua, budget, exceeded } = self;
        let (deadline, exceeded) = (Instant::now() + budget.time, exceeded.clone());
        let check_budget = move |limit: Option<Limit>| {
            let timeout = (Instant::now() >= deadline).then_some(Limit::Time);
            exceeded.set(exceeded.get().or(limit).or(timeout));
            exceeded.get().map_or(Ok(()), |limit| Err(mlua::Error::runtime(limit)))
        };
        lua.load(PATTERNS).set_name("=patterns").exec()?;
        let confine = lua.load(include_str!("lua/sandbox.lua")).set_name("=sandbox");
        let after_pcall = check_budget.clone();
        let after_pcall =
            move |_: &Lua, lacks_memory: bool| after_pcall(lacks_memory.then_some(Limit::Memory));
        confine.call::<()>((library::kube(lua)?, lua.create_function(after_pcall)?))?;
        let often = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS);
        let left = Cell::new(budget.instructions);
        lua.set_hook(often, move |_, _| {
            left.set(left.get().saturating_sub(INSTRUCTIONS_BETWEEN_CHECKS.into()));
            check_budget((left.get() == 0).then_some(Limit::Instructions))
                .map(|()| VmState::Continue)
        })?;

        let chunk = load(lua, script, operation)?;
        lua.set_memory_limit(budget::FULL.bytes.min(lua.used_memory() + budget.bytes))?;
        chunk.call::<()>(())?;
        let function = lua.globals().get(operation.function());
        function.map_err(|_| mlua::Error::runtime("the script does not define that function"))
    }

    fn run(
        &self,
        script: &Customization,
        operation: Operation,
        arguments: &[&Value],
    ) -> mlua::Result<Value> {
        let given = arguments.iter().map(|argument| convert::to_lua(&self.lua, argument));
        let given = given.collect::<mlua::Result<MultiValue>>()?;
        let function = self.define(script, operation)?;
        let mut results = function.call::<MultiValue>(given)?.into_vec();
        results.resize(if operation == Operation::Replicas { 2 } else { 1 }, mlua::Nil);
        let models = if operation.returns_object() { arguments } else { &[] };
        let is_map = operation.returns_object() || operation == Operation::Reflect;
        let read = |result| match convert::from_lua(result, models)? {
            Value::Null if is_map && result.is_table() => Ok(serde_json::json!({})),
            value => Ok(value),
        };
        results.iter().map(read).collect()
    }
}

fn describe(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => describe(cause),
        mlua::Error::MemoryError(_) => OUT_OF_MEMORY.into(),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            message.replacen("line:", "line ", 1)
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seeded patterns and texts, each with what the three functions make of it.
    const TRIALS: &str = r#"
        local seed = 1
        local function pick(list)
          seed = seed * 16807 % 2147483647
          return list[seed % #list + 1]
        end
        local function several(list, most)
          local text = ""
          for _ = 1, pick(most) do text = text .. pick(list) end
          return text
        end
        local function show(...)
          local words = {}
          for index = 1, select('#', ...) do words[index] = tostring((select(index, ...))) end
          return table.concat(words, ",")
        end
        local parts = {"a", "b", ".", "%d", "%s*", "a*", ".-", "b+", "a?", "[^a]+", "[a-c%d]", "[]a]",
          "(a*)", "(.-)", "((%w)b?)", "()", "%b()", "%f[%w]", "(.)%1", "%(", "%-"}
        local lines = {}
        for index = 1, 3000 do
          local pattern = pick({"", "", "^"}) .. several(parts, {1, 2, 3, 4}) .. pick({"", "", "$"})
          local text = several({"a", "a", "b", "1", " ", "(", ")", "-", "]"}, {0, 3, 6, 9})
          local start, all = pick({1, 1, 2, -2, 20}), {}
          local function try(search) return show(pcall(search, text, pattern, start)):gsub("^false.*", "error") end
          pcall(function() for one, two in text:gmatch(pattern) do all[#all + 1] = show(one, two) end end)
          lines[index] = show(pattern, text, start, (try(string.find)), (try(string.match)), unpack(all))
        end
        return lines"#;

    fn health(source: &str, object: Value) -> Result<bool, String> {
        let scripts = serde_json::json!({"healthInterpretation": {"luaScript": source}});
        let spec = serde_json::json!({"target": {"apiVersion": "v1", "kind": "Pod"}, "customizations": scripts});
        let script = Customization::new("mine", serde_json::from_value(spec).unwrap());
        let results = call(&script, Operation::Health, &[&object]);
        results.map(|(is_healthy,)| is_healthy).map_err(|error| error.cause)
    }

    #[test]
    fn a_script_that_keeps_timing_out_fails_at_once_where_it_would_until_it_is_edited() {
        let source = "function InterpretHealth(stuck) while stuck do end return true end";
        let causes = Vec::from_iter((0..60).map(|_| health(source, true.into()).unwrap_err()));
        assert_eq!(causes[..3], [TIMED_OUT; 3]);
        let is_refusal = |cause: &String| cause.ends_with("until it is edited");
        assert!(causes[3..].iter().all(is_refusal), "{causes:?}");
        assert!((0..9).any(|_| health(source, false.into()) == Ok(true)));
        assert_eq!(health(&format!("{source} "), true.into()).unwrap_err(), TIMED_OUT);
    }

    #[test]
    fn a_script_that_needs_more_than_most_gets_it_even_inside_pcall() {
        for body in [
            "for i = 1, 600000 do end",
            "local s = 'x' for i = 1, 23 do s = s .. s end",
            "goto a do error() end ::a::",
        ] {
            let source =
                format!("function InterpretHealth() return (pcall(function() {body} end)) end");
            assert_eq!(health(&source, Value::Null), Ok(true), "{body}");
        }
    }

    #[test]
    fn patterns_match_as_they_do_in_stock_lua() {
        let results = ["", PATTERNS].map(|replacement| {
            let lua = bare_state(StdLib::TABLE | StdLib::STRING).unwrap();
            lua.load(replacement).exec().unwrap();
            lua.load(TRIALS).eval::<Vec<String>>().unwrap()
        });
        // Stock Lua notices a bad back-reference only if a match gets that far.
        let pairs = results[0].iter().zip(&results[1]).filter(|(_, ours)| !ours.contains("error"));
        assert!(pairs.clone().count() > 2500);
        pairs.for_each(|(stock, ours)| assert_eq!(stock, ours));
    }
}
