//! The options of a minion.

use super::row::When::{Enabled, False, NoId, Not, OtherUser, Set};
use super::row::{
    ALWAYS_AES, NO_FIPS, NO_ID_FUNCTION, NO_PYTHON, NO_TELEMETRY, Row, SAME_USER, error,
    implemented, loaded, warning,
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
        random_startup_delay syndic_event_forward_timeout disable_modules whitelist_modules
        cmd_blacklist_glob cmd_whitelist_glob cmd_max_output test mine_functions mine_enabled
        mine_interval schedule startup_states beacons grains_refresh_every grains_refresh_pre_exec
        start_event_grains"),
    error(Minion, "fips_mode", Set, NO_FIPS),
    error(Minion, "id_function", NoId, NO_ID_FUNCTION),
    error(Minion, "sudo_user", Set, "functions would run as the process's own user"),
    error(Minion, "module_executors", Not(&["direct_call"]), "functions would be called directly"),
    error(Minion, "pass_to_ext_pillars", Set, "the master would compile pillar without these values"),
    error(Minion, "pub_ret", False, "returns would be sent to the master"),
    error(Minion, "file_client", Not(&["remote"]), "a masterless minion would connect to a master"),
    warning(Minion, "user", OtherUser, SAME_USER),
    warning(Minion, "open_mode", Set, "the master's key is always checked"),
    warning(Minion, "disable_aes_with_tls", Set, ALWAYS_AES),
    warning(Minion, "source_interface_name source_address source_ret_port source_publish_port", Set,
        "the system picks the source address and port"),
    warning(Minion, "engines reactor return schedule_returner ext_job_cache discovery", Set, NO_PYTHON),
    warning(Minion, "mine_return_job", Set, "an update of the mine is not recorded as a job"),
    warning(Minion, "beacons_before_connect scheduler_before_connect", Set,
        "beacons and the schedule start once a master has sent the pillar"),
    warning(Minion, "ping_interval", Set, "no ping event is sent; `master_alive_interval` checks the link"),
    warning(Minion, "cache_jobs", Set, "returns are not kept once a master has them"),
    warning(Minion, "minion_memory_headroom minion_memory_max", Set,
        "jobs start however little memory is free; `process_count_max` limits their number"),
    warning(Minion, "range_server", Not(&["range:80"]), "range targets never match"),
    warning(Minion, "metrics tracing", Enabled, NO_TELEMETRY),
];
