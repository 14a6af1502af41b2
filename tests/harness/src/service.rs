//! A program that is started again whenever it has ended, unless a test holds it.

use std::{path::PathBuf, sync::Arc, thread, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use rustix::process::Signal;
use tokio::process::Command;

use super::Daemon;

const KEEPER_POLL: Duration = Duration::from_millis(250);

pub struct Service(Mutex<Instance>);

pub struct Instance {
    command: Box<dyn Fn() -> Command + Send>,
    /// Each run logs to this, with its number.
    log: PathBuf,
    runs: u32,
    /// Added to the command from the next run on.
    pub flags: String,
    pub daemon: Daemon,
}

impl Service {
    pub fn start(log: PathBuf, command: impl Fn() -> Command + Send + 'static) -> Arc<Self> {
        let daemon = Daemon::start(command(), &log.with_extension("0.log"));
        let instance =
            Instance { command: Box::new(command), log, runs: 0, flags: String::new(), daemon };
        let service = Arc::new(Self(Mutex::new(instance)));
        let kept = Arc::downgrade(&service);
        thread::spawn(move || {
            while let Some(service) = kept.upgrade() {
                service.0.try_lock().iter_mut().for_each(|instance| instance.revive());
                drop(service);
                thread::sleep(KEEPER_POLL);
            }
        });
        service
    }

    /// Until this is dropped, nobody else starts or signals the program.
    pub fn hold(&self) -> MutexGuard<'_, Instance> {
        self.0.lock()
    }

    pub fn try_hold(&self) -> Option<MutexGuard<'_, Instance>> {
        self.0.try_lock()
    }

    pub fn is_held(&self) -> bool {
        self.0.is_locked()
    }
}

impl Instance {
    pub fn revive(&mut self) {
        if self.daemon.has_ended() {
            self.runs += 1;
            let mut command = (self.command)();
            command.args(self.flags.split_whitespace());
            self.daemon =
                Daemon::start(command, &self.log.with_extension(format!("{}.log", self.runs)));
        }
    }

    pub fn restart(&mut self, signal: Signal) {
        self.daemon.stop(signal);
        self.revive();
    }
}
