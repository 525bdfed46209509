//! The class of each of Salt's options. One that is not listed is harmless to ignore.

use super::Part::{self, Files, Master, MasterKeys, Minion, Pillar, PillarFiles, Services};
use When::{Below, False, Not, OtherUser, Set};

pub(super) struct Row {
    pub(super) part: Part,
    pub(super) class: Class,
    names: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Class {
    Implemented,
    /// Ignoring it loses a feature, or keeps a rule that it would relax.
    Warning(When, &'static str),
    /// Ignoring it would widen access or serve wrong data.
    Error(When, &'static str),
}

/// The values that matter. Null never does.
#[derive(Clone, Copy)]
pub(super) enum When {
    /// Any but false, zero and empty ones.
    Set,
    /// False, for an option that is on by default.
    False,
    /// Any that is set, except these or a list of these.
    Not(&'static [&'static str]),
    Below(i64),
    /// A user other than the running one and Salt's default, root.
    OtherUser,
}

impl Row {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_whitespace()
    }
}

pub(super) fn lists(name: &str) -> bool {
    TABLE.iter().flat_map(Row::names).any(|listed| listed == name)
}

const fn implemented(part: Part, names: &'static str) -> Row {
    Row { part, names, class: Class::Implemented }
}

const fn warning(part: Part, names: &'static str, when: When, reason: &'static str) -> Row {
    Row { part, names, class: Class::Warning(when, reason) }
}

const fn error(part: Part, names: &'static str, when: When, reason: &'static str) -> Row {
    Row { part, names, class: Class::Error(when, reason) }
}

const NO_FIPS: &str = "algorithms outside FIPS would stay in use";
const SAME_USER: &str = "the process keeps its user; start it as the one that you want";
const NO_PYTHON: &str = "Salt's Python modules are not run";

#[rustfmt::skip]
pub(super) const TABLE: &[Row] = &[
    implemented(Master, "
        include default_include root_dir id append_domain minion_id_caching minion_id_lowercase
        minion_id_remove_domain interface ipv6 ret_port publish_port transport transport_opts
        zmq_filtering cachedir sock_dir max_minions max_pending_keys auto_accept autosign_file
        autoreject_file autosign_grains_dir autosign_timeout permissive_pki_access
        sign_pub_messages publish_signing_algorithm publish_session rotate_aes_key
        request_server_ttl require_minion_sign_messages drop_messages_signature_fail timeout
        gather_job_timeout order_masters syndic_wait
        nodegroups minion_data_cache tcp_keepalive tcp_keepalive_idle
        tcp_keepalive_cnt tcp_keepalive_intvl max_message_size ssl nats_cluster"),
    error(Master, "fips_mode", Set, NO_FIPS),
    error(Master, "cluster_id cluster_peers", Set,
        "this master cannot join a stock Salt cluster; see Migration in docs/cluster.md"),
    warning(Master, "user", OtherUser, SAME_USER),
    warning(Master, "open_mode", Set, "keys are always checked"),
    warning(Master, "minimum_auth_version", Below(3),
        "protocol 2 is always refused; minions need Salt 3006.12, 3007.4 or newer"),
    warning(Master, "auth_mode", Not(&["1"]), "sign-ins always use mode 1"),
    warning(Master, "external_auth", Set, "nobody can sign in with a password or a token"),
    warning(Master, "reactor engines schedule event_return ext_job_cache discovery enable_ssh_minions",
        Set, NO_PYTHON),
    warning(Master, "master_job_cache", Not(&["local_cache"]), NO_PYTHON),
    warning(Master, "cache", Not(&["localfs"]), NO_PYTHON),

    implemented(MasterKeys, "
        pki_dir keysize master_sign_pubkey master_sign_key_name master_use_pubkey_signature
        master_pubkey_signature"),
    error(MasterKeys, "keys.cache_driver", Not(&["localfs_key"]),
        "only keys in plain files (`localfs_key`) are read. Stop Salt's master; move the old \
         `minions*` folders out of DIR, which is `cluster_pki_dir` or else `pki_dir`; for each BANK \
         of `keys` and `master_keys` run `salt-run cache.migrate src_driver=mmap_key \
         dst_driver=localfs_key bank=BANK`; then remove this option"),
    error(MasterKeys, "key_pass signing_key_pass cluster_key_pass", Set,
        "private keys are read and written without a passphrase"),

    error(Pillar, "ext_pillar", Set,
        "minions would get pillar without this data; supply a pillar source in code"),
    warning(Pillar, "pillar_roots", Not(&[r#"{"base": ["/srv/pillar", "/srv/spm/pillar"]}"#]),
        "minions get empty pillar unless the application supplies it"),

    implemented(PillarFiles, "
        pillar_roots pillarenv pillarenv_from_saltenv pillar_source_merging_strategy
        pillar_merge_lists pillar_includes_override_sls env_order state_top renderer jinja_env
        jinja_sls_env jinja_trim_blocks jinja_lstrip_blocks fileserver_followsymlinks"),
    error(PillarFiles, "ext_pillar", Set,
        "minions would get pillar without this data; merge it in with a pillar source in code"),
    error(PillarFiles, "renderer_whitelist renderer_blacklist", Set, "renderers would not be restricted"),
    error(PillarFiles, "decrypt_pillar", Set, "minions would get the ciphertext"),
    warning(PillarFiles, "allow_undefined", Set, "an undefined variable in pillar is always an error"),
    warning(PillarFiles, "pillar_opts", Set, "the master's configuration is never sent as pillar"),

    implemented(Files, "
        file_roots file_ignore_regex file_ignore_glob file_buffer_size hash_type file_recv
        file_recv_max_size fileserver_followsymlinks fileserver_ignoresymlinks"),
    error(Files, "fileserver_backend", Not(&["roots"]), "files of back ends other than `roots` would be missing"),
    error(Files, "master_tops", Set, "highstates would lack the states that it assigns"),

    implemented(Services, "
        salt_release job_cache keep_jobs keep_jobs_seconds mine_get peer peer_run
        allow_minion_key_revoke publisher_acl publisher_acl_blacklist sudo_acl auth_events
        presence_events minion_data_cache_events syndics"),

    implemented(Minion, "
        include default_include root_dir id append_domain minion_id_caching minion_id_lowercase
        minion_id_remove_domain master master_port publish_port master_type random_master
        master_shuffle master_alive_interval master_failback master_failback_interval transport
        ipv6 zmq_filtering pki_dir cachedir append_minionid_config_dirs keysize master_finger
        verify_master_pubkey_sign always_verify_signature master_sign_key_name sign_pub_messages
        minion_sign_messages minimum_auth_version encryption_algorithm signing_algorithm
        autosign_grains acceptance_wait_time acceptance_wait_time_max rejected_retry auth_timeout
        random_reauth_delay recon_default recon_max recon_randomize request_channel_timeout
        request_channel_tries tcp_keepalive tcp_keepalive_idle tcp_keepalive_cnt
        tcp_keepalive_intvl grains saltenv environment pillarenv nodegroups process_count_max
        max_message_size outbox_max_messages outbox_max_bytes outbox_on_disk ssl"),
    error(Minion, "fips_mode", Set, NO_FIPS),
    error(Minion, "disable_modules whitelist_modules whitelist_state_modules cmd_blacklist_glob cmd_whitelist_glob",
        Set, "every registered function would run; register only those that are allowed"),
    error(Minion, "sudo_user", Set, "functions would run as the process's own user"),
    error(Minion, "grains_blacklist", Set, "the grains that it hides would be sent"),
    error(Minion, "pass_to_ext_pillars", Set, "the master would compile pillar without these values"),
    error(Minion, "pub_ret", False, "returns would be sent to the master"),
    error(Minion, "file_client", Not(&["remote"]), "a masterless minion would connect to a master"),
    warning(Minion, "user", OtherUser, SAME_USER),
    warning(Minion, "open_mode", Set, "the master's key is always checked"),
    warning(Minion, "test", Set, "functions are not told to make a dry run"),
    warning(Minion, "grains_deep_merge", Set, "a configured grain replaces the whole grain of that name"),
    warning(Minion, "source_interface_name source_address source_ret_port source_publish_port", Set,
        "the system picks the source address and port"),
    warning(Minion, "startup_states schedule beacons engines mine_functions return discovery", Set, NO_PYTHON),
];

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::services::{JobCache, Mine, Peers, SaltTools, Syndics};

    fn markdown() -> String {
        let code = |words: &mut dyn Iterator<Item = &str>| {
            words
                .map(|word| format!("`{}`", word.replace('|', "\\|")))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let condition = |when| match when {
            Set => "if set".to_owned(),
            False => "if false".to_owned(),
            Not(harmless) => format!("unless {}", code(&mut harmless.iter().copied())),
            Below(least) => format!("below {least}"),
            OtherUser => "for another user".to_owned(),
        };
        let mut page = "| Part | Options | Class |\n|---|---|---|\n".to_owned();
        for row in TABLE {
            let class = match row.class {
                Class::Implemented => "Implemented".to_owned(),
                Class::Warning(when, reason) => format!("Warning {}: {reason}", condition(when)),
                Class::Error(when, reason) => format!("**Error** {}: {reason}", condition(when)),
            };
            writeln!(page, "| {:?} | {} | {class} |", row.part, code(&mut row.names())).unwrap();
        }
        page
    }

    #[test]
    fn the_documentation_shows_this_table() {
        let page = include_str!("../../docs/configuration.md").replace('\r', "");
        let table = markdown();
        assert!(page.ends_with(&table), "docs/configuration.md must end with:\n{table}");
    }

    #[test]
    fn loading_reads_every_implemented_option() {
        for row in TABLE.iter().filter(|row| matches!(row.class, Class::Implemented)) {
            for name in row.names() {
                let dir = tempfile::tempdir().unwrap();
                let role = if row.part == Minion { "minion" } else { "master" };
                let mut text = format!("{name}: [[[no option takes this]]]\n");
                if name != "root_dir" {
                    writeln!(text, "root_dir: {:?}", dir.path()).unwrap();
                }
                std::fs::write(dir.path().join(role), text).unwrap();
                let master = || crate::config::MasterConfig::load(&dir).unwrap();
                let error = match row.part {
                    Files => crate::services::FileServer::from_config(&master()).err(),
                    PillarFiles => crate::services::PillarFiles::from_config(&master()).err(),
                    Services => (JobCache::from_config(&master()).err())
                        .or(Mine::from_config(&master()).err())
                        .or(Peers::from_config(&master()).err())
                        .or(Syndics::from_config(&master()).err())
                        .or(SaltTools::from_config(&master()).err()),
                    Minion => crate::config::MinionConfig::load(&dir).err(),
                    _ => crate::config::MasterConfig::load(&dir).err(),
                };
                let error = error.unwrap_or_else(|| panic!("the {role} ignores {name}"));
                assert_eq!(error.option(), Some(name));
                assert_eq!(error.file(), Some(&*dir.path().join(role)));
                assert!(error.to_string().contains("expected "), "{error}");
            }
        }
    }
}
