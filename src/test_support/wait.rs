use std::time::Duration;

/// How long anything is waited for. Only a failing test gets there, even on a crowded machine.
pub const DEADLINE: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Waits until the condition holds. Panics with the description at the [`DEADLINE`].
pub async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(description, async || condition().await.then_some(())).await;
}

/// Waits until the probe finds something. Panics with the description at the [`DEADLINE`].
pub async fn eventually_some<T>(description: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(description, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}

/// Waits for a future. Panics with the description at the [`DEADLINE`].
pub async fn within<T>(description: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(DEADLINE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {DEADLINE:?} in vain for: {description}"))
}
