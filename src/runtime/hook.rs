use super::failure::{BoxFuture, Failure};
use super::tasks::catch_panic;

/// A user's async function with its type erased. Its captures are cloned for each call.
pub(crate) type Hook<A, T> = Box<dyn Fn(A) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;

pub(crate) fn hook<A, T, F, Fut>(handler: F) -> Hook<A, T>
where
    F: FnOnce(A) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<T, Failure>> + Send + 'static,
{
    Box::new(move |argument| Box::pin(handler.clone()(argument)))
}

/// Calls a hook, and turns its panic into a failure.
pub(crate) async fn call<A, T>(hook: &Hook<A, T>, argument: A) -> Result<T, Failure> {
    catch_panic(async { hook(argument).await }).await
}

/// Calls hooks in order, until one fails.
pub(crate) async fn call_all<A: Clone>(hooks: &[Hook<A, ()>], argument: &A) -> Result<(), Failure> {
    for hook in hooks {
        call(hook, argument.clone()).await?;
    }
    Ok(())
}
