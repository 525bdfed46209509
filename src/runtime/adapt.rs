//! Handlers that fail with an error type of their own.

use futures_util::TryFutureExt;

use super::failure::{BoxFuture, Failure};

/// Makes a handler, a hook or a function of an `async fn` with another error type than [`Failure`],
/// such as `anyhow::Error`.
///
/// Those take `Failure` alone, so that the compiler can infer the type of a bare `Ok(…)`.
///
/// ```
/// use saltstack_sdk::minion::Context;
/// use saltstack_sdk::{Minion, adapt, config::MinionConfig};
///
/// async fn port(_: Context, text: String) -> anyhow::Result<u16> {
///     Ok(text.parse()?)
/// }
///
/// let config = MinionConfig::new("web1".parse()?, "salt".parse()?);
/// let builder = Minion::builder(config).function("net.port", adapt(port));
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn adapt<Parameters, F: Adaptable<Parameters>>(function: F) -> F::Adapted {
    function.adapt()
}

/// An async function of up to two parameters, which [`adapt`] takes.
pub trait Adaptable<Parameters> {
    /// The same function, failing with a [`Failure`].
    type Adapted;

    /// See [`adapt`].
    fn adapt(self) -> Self::Adapted;
}

macro_rules! adaptable {
    ($module:ident($($value:ident: $parameter:ident),*)) => {
        mod $module {
            use super::*;

            /// A box of this can be called and cloned, as handlers must be.
            pub trait Erased<$($parameter,)* T>:
                FnOnce($($parameter),*) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync
            {
                fn duplicate(&self) -> Box<dyn Erased<$($parameter,)* T>>;
            }

            impl<$($parameter,)* T, F> Erased<$($parameter,)* T> for F
            where
                F: FnOnce($($parameter),*) -> BoxFuture<'static, Result<T, Failure>>,
                F: Clone + Send + Sync + 'static,
            {
                fn duplicate(&self) -> Box<dyn Erased<$($parameter,)* T>> {
                    Box::new(self.clone())
                }
            }

            impl<$($parameter,)* T> Clone for Box<dyn Erased<$($parameter,)* T>> {
                fn clone(&self) -> Self {
                    (**self).duplicate()
                }
            }

            impl<$($parameter,)* T: 'static, E, F, Fut> Adaptable<($($parameter,)*)> for F
            where
                F: FnOnce($($parameter),*) -> Fut + Clone + Send + Sync + 'static,
                Fut: Future<Output = Result<T, E>> + Send + 'static,
                E: Into<Failure> + 'static,
            {
                type Adapted = Box<dyn Erased<$($parameter,)* T>>;

                fn adapt(self) -> Self::Adapted {
                    Box::new(move |$($value),*| -> BoxFuture<'static, _> {
                        Box::pin(self($($value),*).err_into())
                    })
                }
            }
        }
    };
}

adaptable!(nullary());
adaptable!(unary(first: A));
adaptable!(binary(first: A, second: B));
