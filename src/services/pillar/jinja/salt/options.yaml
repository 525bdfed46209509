# The master options that Salt has even when no file sets them, for `opts` and `config.get`.

# Each default, with the options that have it in Salt 3006, 3007 and 3008 alike.
defaults:
  - [false,
    archive_jobs auto_accept cli_summary con_cache cython_enable detect_remote_minions discovery
    drop_messages_signature_fail dummy_pub enable_gpu_grains enable_ssh_minions enforce_mine_cache
    failhard file_recv fileserver_ignoresymlinks fips_mode git_pillar_insecure_auth
    gitfs_disable_saltenv_mapping gitfs_insecure_auth gpg_cache jinja_lstrip_blocks
    jinja_trim_blocks job_cache_store_endtime keep_acl_in_token lock_saltenv master_sign_pubkey
    master_stats master_tops_first master_use_pubkey_signature memcache_debug memcache_full_cleanup
    netapi_allow_raw_shell open_mode order_masters pass_strict_fetch permissive_acl
    permissive_pki_access pillar_cache pillar_includes_override_sls pillar_merge_lists pillar_opts
    ping_on_rotate preserve_minion_cache regen_thin require_minion_sign_messages show_jid
    ssh_identities_only ssh_sudo ssh_use_home_key state_aggregate state_events state_output_diff
    sudo_acl syndic_forward_all_events test token_expire_user_override unique_jid
    winrepo_insecure_auth zmq_filtering zmq_monitor]
  - ["",
    django_auth_path django_auth_settings eauth_acl_module event_return ext_job_cache git_pillar_env
    git_pillar_fallback git_pillar_passphrase git_pillar_password git_pillar_privkey
    git_pillar_pubkey git_pillar_root git_pillar_user gitfs_fallback gitfs_mountpoint
    gitfs_passphrase gitfs_password gitfs_privkey gitfs_pubkey gitfs_root gitfs_user hgfs_mountpoint
    hgfs_root key_cache min_extra_mods minionfs_mountpoint pass_gnupghome pass_variable_prefix
    search ssh_passwd ssh_priv_passwd ssh_sudo_user svnfs_mountpoint svnfs_root thin_extra_mods
    winrepo_fallback winrepo_passphrase winrepo_password winrepo_privkey winrepo_pubkey winrepo_user]
  - [true,
    allow_minion_key_revoke auth_events cache_sreqs clean_dynamic_modules client_acl_verify
    fileserver_followsymlinks fileserver_verify_config git_pillar_global_lock git_pillar_includes
    git_pillar_ssl_verify git_pillar_verify_config gitfs_global_lock gitfs_ssl_verify job_cache
    local minion_data_cache minion_data_cache_events pillar_safe_render_error rotate_aes_key
    runner_returns show_timeout sign_pub_messages state_auto_order state_output_profile
    state_verbose tcp_keepalive verify_env winrepo_ssl_verify]
  - [[],
    decrypt_pillar engines env_order event_return_blacklist event_return_whitelist ext_pillar
    gitfs_remotes gitfs_saltenv gitfs_saltenv_blacklist gitfs_saltenv_whitelist hgfs_remotes
    hgfs_saltenv_blacklist hgfs_saltenv_whitelist minionfs_blacklist minionfs_whitelist module_dirs
    netapi_enable_clients outputter_dirs queue_dirs reactor renderer_blacklist renderer_whitelist
    runner_dirs svnfs_remotes svnfs_saltenv_blacklist svnfs_saltenv_whitelist]
  - [null,
    event_publisher_niceness event_return_niceness fileserver_update_niceness ipv6 key_pass
    maintenance_niceness mworker_niceness mworker_queue_niceness pub_server_niceness
    reactor_niceness req_server_niceness signing_key_pass ssl state_top_saltenv thoriumenv]
  - [{},
    external_auth extmod_blacklist extmod_whitelist features jinja_env jinja_sls_env
    log_granular_levels master_tops nodegroups peer publisher_acl publisher_acl_blacklist schedule
    ssh_list_nodegroups]
  - [60,
    git_pillar_update_interval gitfs_update_interval hgfs_update_interval loop_interval
    master_stats_event_iter minionfs_update_interval reactor_refresh_interval roots_update_interval
    s3fs_update_interval ssh_timeout svnfs_update_interval]
  - [0,
    event_return_queue log_rotate_backup_count log_rotate_max_bytes max_minions
    memcache_expire_seconds request_server_aes_session request_server_ttl]
  - ["master", git_pillar_base git_pillar_branch gitfs_base winrepo_branch]
  - [3600, fileserver_interval maintenance_interval pillar_cache_ttl]
  - [86400, gpg_cache_ttl keep_jobs_seconds publish_session]
  - ["22", ssh_port ssh_scan_ports]
  - ["base", default_top minionfs_env]
  - ["branches", hgfs_branch_method svnfs_branches]
  - ["disk", gpg_cache_backend pillar_cache_backend]
  - ["localfs", cache eauth_tokens]
  - [-1, tcp_keepalive_cnt tcp_keepalive_intvl]
  - [0.5, syndic_event_forward_timeout thorium_interval]
  - [1, auth_mode sock_pool_size]
  - [10, gather_job_timeout reactor_worker_threads]
  - [100, file_recv_max_size syndic_jid_forward_cache_hwm]
  - [1000, pub_hwm zmq_backlog]
  - [1048576, file_buffer_size max_event_size]
  - [5, syndic_wait timeout]
  - ["0.0.0.0", interface]
  - [":", decrypt_pillar_delimiter]
  - ["PKCS1v15-SHA1", publish_signing_algorithm]
  - ["default", hgfs_base]
  - ["full", state_output]
  - ["gpg", decrypt_pillar_default]
  - ["ipc", ipc_mode]
  - ["jinja|yaml", renderer]
  - ["local_cache", master_job_cache]
  - ["master_sign", master_sign_key_name]
  - ["masterofmasters", syndic_master]
  - ["merge", top_file_merging_strategy]
  - ["msgpack", serial]
  - ["random", syndic_failover]
  - ["range:80", range_server]
  - ["root", ssh_user]
  - ["sha256", hash_type]
  - ["smart", pillar_source_merging_strategy]
  - ["startswith", event_match_type]
  - ["tags", svnfs_tags]
  - ["top.sls", thorium_top]
  - ["trunk", svnfs_trunk]
  - ["warning", log_level]
  - ["winrepo.p", winrepo_cachefile]
  - ["zeromq", transport]
  - [0.01, ssh_scan_timeout]
  - [10000, reactor_worker_hwm]
  - [100000, max_open_files]
  - [1024, memcache_max_items]
  - [107374182400, http_max_body]
  - [2, pillar_version]
  - [20.0, http_connect_timeout]
  - [2048, keysize]
  - [22, remote_minions_port]
  - [24, keep_jobs]
  - [3, minimum_auth_version]
  - [30, publish_timeout]
  - [300, tcp_keepalive_idle]
  - [3600.0, http_request_timeout]
  - [43200, token_expire]
  - [4505, publish_port]
  - [4506, ret_port]
  - [4512, tcp_master_pub_port]
  - [4513, tcp_master_pull_port]
  - [4514, tcp_master_publish_pull]
  - [4515, tcp_master_workers]
  - [60.0, publish_drain_timeout]
  - [98304, salt_cp_chunk_size]
  - [["branch", "tag", "sha"], gitfs_ref_types]
  - [["gpg"], decrypt_pillar_renderers]
  - [["libvirt", "virtkey"], on_demand_ext_pillar]
  - [["roots"], fileserver_backend]
  - [[0, 1, 2], optimization_order]
  - [5, worker_threads]

# The defaults of these depend on the release or on the host.
varying:
    auth_events_pend_autosign_grains azurefs_update_interval cluster_auto_replace_voters
    cluster_demote_cooldown cluster_encryption_algorithm cluster_id cluster_isolated_filesystem
    cluster_key_pass cluster_max_log_size cluster_max_voters cluster_min_voters cluster_mode
    cluster_pool_port cluster_pub_fingerprint cluster_secret cluster_voter_health_check_interval
    cluster_voter_timeout default_include disable_aes_with_tls eauth_tokens.cache_driver
    eauth_tokens.cluster_id git_pillar_depth git_pillar_disable_saltenv_mapping git_pillar_proxy
    git_pillar_ref_types git_pillar_refspecs gitfs_depth gitfs_proxy gitfs_refspecs
    gpg_decrypt_must_succeed keys.cache_driver log_datefmt log_datefmt_logfile log_fmt_console
    log_fmt_jid log_fmt_logfile log_fmt_minion_id log_level_logfile master_async_mworker
    master_mworker_max_inflight master_pubkey_signature metrics pillar.cache_driver
    pillar_mask_output pub_server_write_queue_size ssh_keepalive ssh_keepalive_count_max
    ssh_keepalive_interval state_max_parallel thin_exclude_saltexts thin_saltext_allowlist
    thin_saltext_blocklist tracing use_os_truststore user winrepo_depth winrepo_proxy
    winrepo_refspecs winrepo_remotes winrepo_remotes_ng worker_pools worker_pools_enabled

# Salt rewrites these, even where a file sets them.
rewritten:
    cachedir cluster_peers cluster_pki_dir conf_file extension_modules file_ignore_glob
    file_ignore_regex file_roots ipc_write_buffer key_logfile log_file master_roots pass_dir pidfile
    pillar_roots pki_dir root_dir sock_dir sqlite_queue_dir ssh_config_file ssh_log_file state_top
    syndic_dir syndic_log_file syndic_pidfile thorium_roots token_dir utils_dirs winrepo_dir
    winrepo_dir_ng
