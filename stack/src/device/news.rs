//! Keeps a driver's loop awake until the application has had its turn at what is new.
//!
//! Work can complete after the application has polled, so news makes the engine's deadline due. But
//! an application may leave it unpolled, so it does that only for a few idle turns of the driver.

/// Two are enough for any order of receiving, polling and transmitting, and three for a loop that
/// transmits both before and after it receives.
const TURNS: u8 = 4;

#[derive(Default)]
pub(crate) struct News {
    /// The completions in all the queues.
    unpolled: u32,
    /// The idle turns left. Completions have their own, which end as soon as the last is polled, so
    /// that the data path pays for no spare turn.
    for_completions: u8,
    for_events: u8,
}

impl News {
    #[inline]
    pub(super) const fn note_completion(&mut self) {
        self.unpolled = self.unpolled.wrapping_add(1);
        self.for_completions = TURNS;
    }

    /// An application that takes one completion in each turn stays awake for the rest.
    #[inline]
    pub(super) const fn note_polled(&mut self) {
        self.unpolled = self.unpolled.wrapping_sub(1);
        self.for_completions = if self.unpolled == 0 { 0 } else { TURNS };
    }

    /// Notes an event, or anything else but a completion: a request at a listener, or a lookup's end.
    #[inline]
    pub(crate) const fn note_event(&mut self) {
        self.for_events = TURNS;
    }

    /// Notes that the driver has run the engine, and found nothing more to do.
    #[inline]
    pub(crate) const fn note_idle_turn(&mut self) {
        self.for_completions = self.for_completions.saturating_sub(1);
        self.for_events = self.for_events.saturating_sub(1);
    }

    /// Whether the driver must go round again before it sleeps.
    #[inline]
    pub(crate) const fn is_fresh(&self) -> bool {
        self.for_completions | self.for_events != 0
    }
}
