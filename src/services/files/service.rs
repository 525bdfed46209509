//! The file server's routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use salt_proto::Command;
use salt_proto::commands::{
    DirList, EmptyDirList, FileEnvs, FileFind, FileHash, FileHashAndStat, FileList, FileRecv,
    MasterOpts, MasterTops, ServeFile, SymlinkList,
};

use super::folders::Folders;
use super::index::{Index, Source};
use super::master_opts::StateOptions;
use super::source::Kind;
use super::{BackEnd, FileServer, uploads};
use crate::Failure;
use crate::master::{Request, Service, Setup};

impl Service for FileServer {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let Self { back_ends, hiding, buffer_size, hash_type, uploads } = self;
        let (pool, mut sources) = (setup.master().pool().clone(), Vec::new());
        for back_end in back_ends {
            sources.push(match back_end {
                BackEnd::Other(files) => Source { files, folders: None },
                BackEnd::Roots(roots) => {
                    let folders = Folders::open(roots, hiding.clone(), setup.master()).await?;
                    Source { files: Arc::new(folders.clone()), folders: Some(folders) }
                }
            });
        }
        let index = Arc::new(Index::new(sources, hiding, buffer_size, hash_type, pool.clone()));
        let options = Arc::new(StateOptions::new(setup.master().config())?);
        setup.route(async |_: Request<MasterTops>| Ok(BTreeMap::new()));
        setup.route(async move |r: Request<FileRecv>| {
            Ok(pool.io(move || uploads::receive(uploads.as_ref(), r.minion(), &r)).await?)
        });

        let mut routes = Routes { setup, index };
        routes.add(async move |index, r: MasterOpts| {
            Ok(options.reply(index.environments().await?, r.env_only))
        });
        routes.add(async |index, _: FileEnvs| index.environments().await);
        routes
            .add(async |index, r: FileList| index.paths(Kind::Files, &r.saltenv, &r.prefix).await);
        routes
            .add(async |index, r: DirList| index.paths(Kind::Folders, &r.saltenv, &r.prefix).await);
        routes.add(async |index, r: EmptyDirList| {
            index.paths(Kind::EmptyFolders, &r.saltenv, &r.prefix).await
        });
        routes.add(async |index, r: SymlinkList| index.links(&r.saltenv, &r.prefix).await);
        routes.add(async |index, r: FileFind| index.find(&r.saltenv, &r.path).await);
        routes.add(async |index, r: FileHash| Ok(index.hash(&r.saltenv, &r.path).await?.0));
        routes.add(async |index, r: FileHashAndStat| index.hash(&r.saltenv, &r.path).await);
        routes.add(async |index, r: ServeFile| index.chunk(r).await);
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
        Fut: Future<Output = Result<C::Reply, Failure>> + Send + 'static,
    {
        let index = Arc::clone(&self.index);
        self.setup.route(move |r: Request<C>| answer(index, r.into_body()));
    }
}
