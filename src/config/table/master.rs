//! The options of a master.

use super::row::When::{Below, Enabled, False, NoId, Not, OtherUser, Set};
use super::row::{
    ALWAYS_AES, NO_FIPS, NO_ID_FUNCTION, NO_PYTHON, NO_TELEMETRY, Row, SAME_USER, error, forwarded,
    implemented, loaded, python, warning,
};
use crate::config::Part::{
    Files, Master, MasterKeys, Modules, Operator, Pillar, PillarFiles, Services, Tools,
};

const ONLY_UNIX_SOCKETS: &str = "the event bus is only on Unix sockets; remove the option, and \
    let the users of Salt's commands reach `sock_dir`";

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    loaded(Master, "
        include default_include root_dir id append_domain minion_id_caching minion_id_lowercase
        minion_id_remove_domain interface ipv6 ret_port publish_port transport transport_opts
        zmq_filtering cachedir sock_dir max_minions max_pending_keys auto_accept autosign_file
        autoreject_file autosign_grains_dir autosign_timeout permissive_pki_access
        sign_pub_messages publish_signing_algorithm publish_session rotate_aes_key
        request_server_ttl require_minion_sign_messages drop_messages_signature_fail timeout
        gather_job_timeout order_masters syndic_wait nodegroups minion_data_cache tcp_keepalive
        tcp_keepalive_idle tcp_keepalive_cnt tcp_keepalive_intvl max_message_size ssl nats_cluster
        cluster_pki_dir syndic_master syndic_master_port syndic_finger
        syndic_event_forward_timeout"),
    implemented(Master, "master_id ping_on_rotate resource_pillar_key upstream"),
    error(Master, "fips_mode", Set, NO_FIPS),
    error(Master, "id_function", NoId, NO_ID_FUNCTION),
    error(Master, "cluster_id cluster_peers", Set,
        "this master cannot join a stock Salt cluster; see Migration in docs/cluster.md"),
    warning(Master, "user syndic_user", OtherUser, SAME_USER),
    warning(Master, "open_mode", Set, "keys are always checked"),
    warning(Master, "minimum_auth_version", Below(3),
        "protocol 2 is always refused; minions need Salt 3006.12, 3007.4 or newer"),
    warning(Master, "auth_mode", Not(&["1"]), "sign-ins always use mode 1"),
    warning(Master, "disable_aes_with_tls", Set, ALWAYS_AES),
    warning(Master, "discovery", Set, "the master does not announce itself; give minions its address"),
    warning(Master, "enable_ssh_minions", Set, "jobs do not go to the hosts of `salt-ssh`"),
    warning(Master, "cache pillar.cache_driver", Not(&["localfs"]),
        "minions' data is kept only in `cachedir`, so `salt-run` finds none or old data"),
    warning(Master, "range_server", Not(&["range:80"]), "range targets are not expanded"),
    warning(Master, "unique_jid", Set, "a job's id never ends in a process id"),
    warning(Master, "metrics tracing", Enabled, NO_TELEMETRY),
    warning(Master, "master_stats", Set, NO_TELEMETRY),
    warning(Master, "syndic_mode", Not(&["sync"]), "a syndic sends all events up"),

    loaded(MasterKeys, "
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
        "minions would get pillar without this data; add `SaltModules`, or supply a pillar source in code"),
    warning(Pillar, "pillar_roots", Not(&[r#"{"base": ["/srv/pillar", "/srv/spm/pillar"]}"#]),
        "minions get empty pillar unless the application supplies it"),

    implemented(PillarFiles, "
        pillar_roots pillarenv pillarenv_from_saltenv pillar_source_merging_strategy
        pillar_merge_lists pillar_includes_override_sls env_order state_top renderer jinja_env
        jinja_sls_env jinja_trim_blocks jinja_lstrip_blocks fileserver_followsymlinks
        allow_undefined pillar_raise_on_missing pillar_safe_render_error"),
    error(PillarFiles, "ext_pillar", Set,
        "minions would get pillar without this data; add `SaltModules`, or merge it in with a pillar source in code"),
    error(PillarFiles, "renderer_whitelist renderer_blacklist", Set,
        "renderers would not be restricted; add `SaltModules`"),
    error(PillarFiles, "decrypt_pillar", Set, "minions would get the ciphertext; add `SaltModules`"),
    warning(PillarFiles, "pillar_opts", Set, "the master's configuration is never sent as pillar"),
    warning(PillarFiles, "on_demand_ext_pillar", Not(&["libvirt", "virtkey"]), NO_PYTHON),

    implemented(Files, "
        file_roots file_ignore_regex file_ignore_glob file_buffer_size hash_type file_recv
        file_recv_max_size fileserver_followsymlinks fileserver_ignoresymlinks"),
    forwarded(Files, "
        top_file_merging_strategy env_order default_top renderer failhard state_top
        state_top_saltenv state_auto_order state_events state_aggregate jinja_env jinja_sls_env
        jinja_lstrip_blocks jinja_trim_blocks"),
    error(Files, "fileserver_backend", Not(&["roots"]), 
        "files of back ends other than `roots` would be missing; add `SaltModules`"),
    error(Files, "master_tops", Set, "highstates would lack the states that it assigns; add `SaltModules`"),
    warning(Files, "fileserver_events", Set, "no event is fired when files change"),

    implemented(Services, "
        salt_release salt_python job_cache keep_jobs keep_jobs_seconds mine_get peer peer_run
        allow_minion_key_revoke syndics preserve_minion_cache enforce_mine_cache
        job_cache_store_endtime"),

    implemented(Tools, "
        publisher_acl publisher_acl_blacklist sudo_acl auth_events presence_events loop_interval
        minion_data_cache_events external_auth permissive_acl token_dir token_expire
        token_expire_user_override"),
    error(Tools, "ipc_mode", Not(&["ipc"]), ONLY_UNIX_SOCKETS),
    error(Tools, "master_job_cache", Not(&["local_cache"]),
        "`salt` would look for its jobs there, and show no returns; add `SaltModules`, or remove the option"),
    warning(Tools, "auth_events_autosign_grains", Set, "events of sign-ins carry no grains"),
    warning(Tools, "eauth_acl_module", Set, "rules come only from `external_auth` and from authenticators"),
    warning(Tools, "eauth_tokens eauth_tokens.cache_driver", Not(&["localfs"]), "tokens are kept only in files"),
    warning(Tools, "runner_returns", False, "the results of runners are always stored"),
    warning(Tools, "client_acl_verify", False, "only users that this host knows get a key"),
    warning(Tools, "max_event_size", Not(&["1048576"]), "events are never trimmed"),

    python("
        ext_pillar decrypt_pillar pillar_opts pillar_cache on_demand_ext_pillar renderer_whitelist
        renderer_blacklist fileserver_backend fileserver_events master_tops reactor engines schedule
        event_return master_job_cache ext_job_cache eauth_acl_module eauth_tokens
        eauth_tokens.cache_driver worker_threads salt_module_timeout salt_runner_timeout
        salt_helper_idle_timeout"),
    warning(Modules, "reactor engines schedule event_return ext_job_cache", Set, NO_PYTHON),
    warning(Modules, "master_job_cache", Not(&["local_cache"]), NO_PYTHON),

    error(Operator, "ipc_mode", Not(&["ipc"]), ONLY_UNIX_SOCKETS),
];
