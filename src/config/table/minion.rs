//! The options of a minion.

use super::row::When::{Enabled, False, NoId, Not, OtherUser, Set};
use super::row::{
    ALWAYS_AES, NO_FIPS, NO_ID_FUNCTION, NO_PYTHON, NO_TELEMETRY, OWN_PROCESS, PYTHON, Row,
    SAME_USER, TUNING, UNUSED, error, implemented, loaded, no_bearing, warning,
};
use crate::config::Part::Minion;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    loaded(Minion, "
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
        max_message_size outbox_max_messages outbox_max_bytes outbox_on_disk ssl syndic_master
        syndic_master_port syndic_finger"),
    implemented(Minion, "
        enable_legacy_startup_events grains_blacklist grains_deep_merge multifunc_ordered
        random_startup_delay syndic_event_forward_timeout"),
    error(Minion, "fips_mode", Set, NO_FIPS),
    error(Minion, "id_function", NoId, NO_ID_FUNCTION),
    error(Minion, "disable_modules whitelist_modules whitelist_state_modules cmd_blacklist_glob cmd_whitelist_glob",
        Set, "every registered function would run; register only those that are allowed"),
    error(Minion, "sudo_user", Set, "functions would run as the process's own user"),
    error(Minion, "module_executors", Not(&["direct_call"]), "functions would be called directly"),
    error(Minion, "pass_to_ext_pillars", Set, "the master would compile pillar without these values"),
    error(Minion, "pub_ret", False, "returns would be sent to the master"),
    error(Minion, "file_client", Not(&["remote"]), "a masterless minion would connect to a master"),
    warning(Minion, "user", OtherUser, SAME_USER),
    warning(Minion, "open_mode", Set, "the master's key is always checked"),
    warning(Minion, "disable_aes_with_tls", Set, ALWAYS_AES),
    warning(Minion, "test", Set, "functions are not told to make a dry run"),
    warning(Minion, "source_interface_name source_address source_ret_port source_publish_port", Set,
        "the system picks the source address and port"),
    warning(Minion, "startup_states schedule beacons engines reactor mine_functions return ext_job_cache discovery",
        Set, NO_PYTHON),
    warning(Minion, "grains_refresh_every grains_refresh_pre_exec", Set,
        "grains are collected once; the application changes them with `set_grains`"),
    warning(Minion, "start_event_grains", Set, "the start event carries no grains"),
    warning(Minion, "ping_interval", Set, "no ping event is sent; `master_alive_interval` checks the link"),
    warning(Minion, "cache_jobs", Set, "returns are not kept once a master has them"),
    warning(Minion, "minion_memory_headroom minion_memory_max", Set,
        "jobs start however little memory is free; `process_count_max` limits their number"),
    warning(Minion, "range_server", Not(&["range:80"]), "range targets never match"),
    warning(Minion, "metrics tracing", Enabled, NO_TELEMETRY),

    no_bearing(Minion, OWN_PROCESS, "
        conf_file log_* pidfile restart_on_error verify_env"),
    no_bearing(Minion, TUNING, "
        grains_cache grains_cache_expiration loop_interval minion_jid_queue_hwm multiprocessing
        zmq_monitor"),
    no_bearing(Minion, "They say when Salt retries or gives up. This minion never gives up", "
        auth_retries auth_safemode auth_tries master_tries retry_dns retry_dns_count
        return_retry_* syndic_retries tcp_authentication_retries tcp_reconnect_backoff"),
    no_bearing(Minion, "This minion has no local event bus", "
        event_match_type ipc_mode ipc_write_buffer max_event_size sock_dir sock_pool_size
        tcp_pub_port tcp_pull_port"),
    no_bearing(Minion, "This minion runs no states", "
        autoload_dynamic_modules backup_mode default_top disabled_requisites env_order failhard
        global_state_conditions lock_saltenv master_tops_first renderer* sls_list snapper_*
        state_* top_file*"),
    no_bearing(Minion, "They concern files and pillar without a master", "
        azurefs_* decrypt_pillar* file_buffer_size file_ignore_* file_roots fileserver_*
        git_pillar_* gitfs_* gpg_* hgfs_* local minionfs_* on_demand_ext_pillar pillar.cache_driver
        pillar_cache* pillar_includes_override_sls pillar_merge_lists pillar_opts pillar_roots
        pillar_source_merging_strategy pillarenv_from_saltenv roots_update_interval s3fs_* svnfs_*
        use_master_when_local"),
    no_bearing(Minion, "They adjust an option that is refused or warned about above", "
        beacons_before_connect disable_returners mine_enabled mine_interval mine_return_job
        reactor_* scheduler_before_connect thorium*"),
    no_bearing(Minion, PYTHON, "
        *_dirs add_proxymodule_to_opts cache clean_dynamic_modules cluster_mode cmd_safe
        cython_enable enable_fqdns_grains enable_gpu_grains enable_zip_modules extension_modules
        extmod_* features hash_type http_* minion_restart_command modules_max_memory
        optimization_order password pillar_mask_output providers proxy_* resource_pillar_key
        salt_cp_chunk_size saltpip_* ssh_merge_pillar unique_jid update_* use_os_truststore username
        winrepo_*"),
    no_bearing(Minion, "Every form of a master's address is understood without it", "master_uri_format"),
    no_bearing(Minion, UNUSED, "
        auto_accept autosign_timeout cache_sreqs file_recv file_recv_max_size interface
        keys.cache_driver permissive_pki_access publisher_acl publisher_acl_blacklist
        resolve_dns_fallback"),
];
