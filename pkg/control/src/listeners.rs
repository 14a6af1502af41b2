//! Event sources and their listeners.

use std::sync::Arc;

use parking_lot::RwLock;

/// Anything that a controller can watch.
pub trait Source {
    type Event;

    /// The listener runs in the task that caused the event, so it must not block. It may read any store.
    fn subscribe(&self, listener: impl Fn(&Self::Event) + Clone + Send + Sync + 'static);
}

impl<S: Source> Source for Arc<S> {
    type Event = S::Event;

    fn subscribe(&self, listener: impl Fn(&Self::Event) + Clone + Send + Sync + 'static) {
        S::subscribe(self, listener);
    }
}

type Listener<E> = Box<dyn Fn(&E) + Send + Sync>;

/// A list of callbacks, which are called in the order in which they were added.
pub struct Listeners<E>(RwLock<Vec<Listener<E>>>);

impl<E> Default for Listeners<E> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<E> Listeners<E> {
    pub fn add(&self, listener: impl Fn(&E) + Send + Sync + 'static) {
        self.0.write().push(Box::new(listener));
    }

    pub fn notify(&self, event: &E) {
        self.0.read_recursive().iter().for_each(|listener| listener(event));
    }
}

impl<E> Source for Listeners<E> {
    type Event = E;

    fn subscribe(&self, listener: impl Fn(&E) + Clone + Send + Sync + 'static) {
        self.add(listener);
    }
}

/// A listener that does not keep `owner` alive. An owner usually holds the store that it listens to,
/// so a strong reference would leak both.
pub fn weak_listener<T, E, F: Fn(&T, &E) + Clone>(
    owner: &Arc<T>,
    handle: F,
) -> impl Fn(&E) + Clone + use<T, E, F> {
    let owner = Arc::downgrade(owner);
    move |event| owner.upgrade().iter().for_each(|owner| handle(owner, event))
}
