//! The file server's routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use salt_proto::Command;
use salt_proto::commands::{
    DirList, EmptyDirList, FileEnvs, FileFind, FileHash, FileHashAndStat, FileList, FileRecv,
    MasterOpts, MasterTops, ServeFile, SymlinkList,
};

use super::index::Index;
use super::master_opts::StateOptions;
use super::{FileServer, uploads};
use crate::Failure;
use crate::master::{Request, Service, Setup};

impl Service for FileServer {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let pool = setup.master().pool().clone();
        let check = move || self.with_filter(|filter| self.roots.check(filter)).map(|()| self);
        let index = Index::new(pool.io(check).await?, pool.clone());
        let options = Arc::new(StateOptions::new(setup.master().config(), index.environments())?);
        setup.route(async move |r: Request<MasterOpts>| Ok(options.reply(r.env_only)));
        setup.route(async |_: Request<MasterTops>| Ok(BTreeMap::new()));

        let mut routes = Routes { setup, index };
        routes.add(async |index, _: FileEnvs| Ok(index.environments()));
        routes.add(async |index, r: FileList| {
            index.paths(&r.saltenv, &r.prefix, |all| &all.files).await
        });
        routes.add(async |index, r: DirList| {
            index.paths(&r.saltenv, &r.prefix, |all| &all.folders).await
        });
        routes.add(async |index, r: EmptyDirList| {
            index.paths(&r.saltenv, &r.prefix, |all| &all.empty_folders).await
        });
        routes.add(async |index, r: SymlinkList| index.links(&r.saltenv, &r.prefix).await);
        routes.add(async |index, r: FileFind| index.find(r.saltenv, r.path).await);
        routes.add(async |index, r: FileHash| Ok(index.hash(r.saltenv, r.path).await?.0));
        routes.add(async |index, r: FileHashAndStat| index.hash(r.saltenv, r.path).await);
        routes.add(async |index, r: ServeFile| index.chunk(r).await);

        let Routes { setup, index } = routes;
        setup.route(async move |r: Request<FileRecv>| {
            let receive = move || uploads::receive(index.settings.uploads.as_ref(), r.minion(), &r);
            Ok(pool.io(receive).await?)
        });
        Ok(())
    }
}

struct Routes<'a> {
    setup: &'a mut Setup,
    index: Arc<Index>,
}

impl Routes<'_> {
    fn add<C: Command, F, Fut>(&mut self, answer: F)
    where
        F: FnOnce(Arc<Index>, C) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = std::io::Result<C::Reply>> + Send + 'static,
    {
        let index = Arc::clone(&self.index);
        self.setup.route(async move |r: Request<C>| Ok(answer(index, r.into_body()).await?));
    }
}
