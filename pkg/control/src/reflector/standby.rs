//! Keeping a store warm while another replica leads, so that taking over needs no long list.
//!
//! A watch can trail by any time. So the store counts as synced only once it has reached a version
//! that the server gave after this replica's term began.

use std::{pin::pin, sync::atomic::Ordering, time::Duration};

use futures::StreamExt;
use tokio::time::timeout;

use super::{Backlog, Position, Reflector, Sink, deliver};
use crate::Result;

/// Listing this many objects again is quicker than waiting for a bookmark.
const SMALL_STORE: usize = 1000;
/// An apiserver sends a bookmark about 2 s before a watch ends.
const CATCH_UP_WATCH: Duration = Duration::from_secs(3);

impl Reflector {
    pub fn is_on_standby(&self) -> bool {
        self.is_on_standby.load(Ordering::SeqCst)
    }

    /// Returns once this replica leads, and the store has synced.
    pub(super) async fn stand_by(
        &self,
        sink: &dyn Sink,
        position: &mut Position,
        backlog: Option<Backlog>,
    ) -> Result<()> {
        if let Some(fence) = &self.api.client.fence {
            tokio::select! {
                biased;
                () = fence.opened() => {}
                Err(error) = self.follow_for_ever(sink, position, backlog) => return Err(error),
            }
        }
        let is_current = sink.count() > SMALL_STORE
            && matches!(
                timeout(CATCH_UP_WATCH * 2, self.catch_up(sink, position)).await,
                Ok(Ok(true))
            );
        if !is_current {
            *position = Position::new(self.list(sink).await?);
        }
        self.is_on_standby.store(false, Ordering::SeqCst);
        self.mark_synced();
        sink.replay();
        Ok(())
    }

    /// Whether the watch has reached the server's present version. With an etcd before 3.5.13, an
    /// apiserver's bookmarks may never get that far.
    async fn catch_up(&self, sink: &dyn Sink, position: &mut Position) -> Result<bool> {
        let Some(current) = self.api.current_version(&self.query).await? else { return Ok(false) };
        let reached = |position: &Position| position.version.parse::<u64>().ok();
        // A server that is behind us was restored, and its watch would leave changes out.
        if reached(position).is_none_or(|version| version >= current) {
            return Ok(reached(position) == Some(current));
        }
        let (lines, _) = self.api.watch(&self.query, &position.version, CATCH_UP_WATCH).await?;
        let mut lines = pin!(lines);
        while let Some(line) = lines.next().await {
            deliver(sink, position, &line?)?;
            if reached(position) >= Some(current) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
