use super::failure::{BoxFuture, Failure};

/// A user's async function with its type erased. Its captures are cloned for each call.
pub(crate) type Hook<A, T> = Box<dyn Fn(A) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;

pub(crate) fn hook<A, T, F, Fut>(handler: F) -> Hook<A, T>
where
    F: FnOnce(A) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<T, Failure>> + Send + 'static,
{
    Box::new(move |argument| Box::pin(handler.clone()(argument)))
}
