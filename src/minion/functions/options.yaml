# The minion options that Salt has even when no file sets them, for `config.get`.

# Each default, with the options that have it in Salt 3006, 3007 and 3008 alike.
defaults:
  - [false,
    always_verify_signature auth_safemode beacons_before_connect cache_jobs cluster_mode
    cython_enable discovery enable_fqdns_grains enable_zip_modules failhard file_recv
    fileserver_ignoresymlinks fips_mode git_pillar_insecure_auth gitfs_disable_saltenv_mapping
    gitfs_insecure_auth gpg_cache grains_cache grains_deep_merge local lock_saltenv master_failback
    master_shuffle master_tops_first mine_return_job minion_id_lowercase minion_id_remove_domain
    minion_sign_messages multifunc_ordered open_mode permissive_pki_access pillar_cache
    pillar_includes_override_sls pillar_merge_lists pillar_opts pillarenv_from_saltenv
    random_master rejected_retry restart_on_error scheduler_before_connect sign_pub_messages
    snapper_states state_aggregate state_events state_output_diff state_queue test unique_jid
    update_url use_master_when_local verify_master_pubkey_sign winrepo_insecure_auth zmq_filtering]
  - ["",
    backup_mode ext_job_cache git_pillar_env git_pillar_fallback git_pillar_passphrase
    git_pillar_password git_pillar_privkey git_pillar_pubkey git_pillar_root git_pillar_user
    gitfs_fallback gitfs_mountpoint gitfs_passphrase gitfs_password gitfs_privkey gitfs_pubkey
    gitfs_root gitfs_user master_finger proxy_host proxy_password proxy_username source_address
    source_interface_name startup_states sudo_user syndic_finger top_file winrepo_fallback
    winrepo_passphrase winrepo_password winrepo_privkey winrepo_pubkey winrepo_user]
  - [[],
    append_minionid_config_dirs decrypt_pillar disable_modules disable_returners
    disabled_requisites engines env_order file_ignore_glob file_ignore_regex gitfs_remotes
    gitfs_saltenv gitfs_saltenv_blacklist gitfs_saltenv_whitelist grains_blacklist grains_dirs
    minion_restart_command module_dirs outputter_dirs render_dirs renderer_blacklist
    renderer_whitelist returner_dirs sls_list start_event_grains states_dirs
    update_restart_services whitelist_modules]
  - [true,
    auto_accept autoload_dynamic_modules cache_sreqs clean_dynamic_modules cmd_safe
    enable_gpu_grains enable_legacy_startup_events fileserver_followsymlinks git_pillar_global_lock
    git_pillar_includes git_pillar_ssl_verify gitfs_global_lock gitfs_ssl_verify mine_enabled
    minion_id_caching multiprocessing pub_ret recon_randomize resolve_dns_fallback ssh_merge_pillar
    state_auto_order state_output_profile state_verbose tcp_keepalive verify_env winrepo_ssl_verify]
  - [0,
    acceptance_wait_time_max grains_refresh_every ipc_write_buffer log_rotate_backup_count
    log_rotate_max_bytes master_alive_interval master_failback_interval ping_interval proxy_port
    random_startup_delay source_publish_port source_ret_port winrepo_installer_cache_expire]
  - [null,
    global_state_conditions ipv6 log_level_logfile password pillarenv reactor_niceness
    retry_dns_count saltenv ssl state_top_saltenv thoriumenv username]
  - [60,
    git_pillar_update_interval gitfs_update_interval hgfs_update_interval mine_interval
    minionfs_update_interval reactor_refresh_interval request_channel_timeout roots_update_interval
    s3fs_update_interval svnfs_update_interval]
  - [{},
    beacons extmod_blacklist extmod_whitelist features id_function log_granular_levels providers
    publisher_acl publisher_acl_blacklist]
  - ["master", git_pillar_base git_pillar_branch gitfs_base winrepo_branch]
  - [-1, modules_max_memory process_count_max tcp_keepalive_cnt tcp_keepalive_intvl]
  - [10, acceptance_wait_time random_reauth_delay reactor_worker_threads return_retry_timer_max]
  - [1, loop_interval sock_pool_size tcp_reconnect_backoff]
  - [3, request_channel_tries return_retry_tries syndic_retries]
  - [5, auth_timeout return_retry_timer tcp_authentication_retries]
  - ["disk", gpg_cache_backend pillar_cache_backend]
  - ["top.sls", state_top thorium_top]
  - [100, file_recv_max_size minion_jid_queue_hwm]
  - [10000, reactor_worker_hwm recon_max]
  - [300, grains_cache_expiration tcp_keepalive_idle]
  - ["0.0.0.0", interface]
  - [":", decrypt_pillar_delimiter]
  - ["OAEP-SHA1", encryption_algorithm]
  - ["PKCS1v15-SHA1", signing_algorithm]
  - ["base", default_top]
  - ["default", master_uri_format]
  - ["full", state_output]
  - ["gpg", decrypt_pillar_default]
  - ["ipc", ipc_mode]
  - ["jinja|yaml", renderer]
  - ["localfs", cache]
  - ["master_sign", master_sign_key_name]
  - ["merge", top_file_merging_strategy]
  - ["minion", __role]
  - ["range:80", range_server]
  - ["remote", file_client]
  - ["root", snapper_states_config]
  - ["salt", master]
  - ["sha256", hash_type]
  - ["smart", pillar_source_merging_strategy]
  - ["startswith", event_match_type]
  - ["str", master_type]
  - ["warning", log_level]
  - ["winrepo.p", winrepo_cachefile]
  - ["zeromq", transport]
  - [0.5, thorium_interval]
  - [1000, recon_default]
  - [1048576, max_event_size]
  - [107374182400, http_max_body]
  - [120, autosign_timeout]
  - [1800, winrepo_cache_expire_min]
  - [20.0, http_connect_timeout]
  - [2048, keysize]
  - [262144, file_buffer_size]
  - [30, retry_dns]
  - [3600, pillar_cache_ttl]
  - [3600.0, http_request_timeout]
  - [4506, master_port]
  - [4510, tcp_pub_port]
  - [4511, tcp_pull_port]
  - [604800, winrepo_cache_expire_max]
  - [65536, salt_cp_chunk_size]
  - [7, auth_tries]
  - [86400, gpg_cache_ttl]
  - [["branch", "tag", "sha"], gitfs_ref_types]
  - [["gpg"], decrypt_pillar_renderers]
  - [["libvirt", "virtkey"], on_demand_ext_pillar]
  - [["roots"], fileserver_backend]
  - [[0, 1, 2], optimization_order]

# The defaults of these depend on the release or on the host, or belong to a module.
varying:
    __cachedir __cli auth_retries azurefs_update_interval default_include disable_aes_with_tls
    git_pillar_depth git_pillar_disable_saltenv_mapping git_pillar_proxy git_pillar_ref_types
    git_pillar_refspecs gitfs_depth gitfs_proxy gitfs_refspecs gpg_decrypt_must_succeed
    keys.cache_driver log_datefmt log_datefmt_logfile log_fmt_console log_fmt_jid log_fmt_logfile
    log_fmt_minion_id master_tries metrics minion_memory_headroom minion_memory_max
    pillar.cache_driver pillar_mask_output resource_pillar_key root_dir saltpip_allow_find_links
    saltpip_disable_pip_version_check saltpip_no_deps saltpip_no_index saltpip_use_pythonpath
    schedule state_max_parallel thorium_roots tracing use_os_truststore user
    whitelist_state_modules winrepo_depth winrepo_dir winrepo_dir_ng winrepo_proxy winrepo_refspecs
    winrepo_remotes winrepo_remotes_ng winrepo_source_dir zmq_monitor aliases.file
    ca.cert_base_path docker.compare_container_networks docker.exec_driver hosts.file
    ldap.anonymous ldap.attrs ldap.binddn ldap.bindpw ldap.no_verify ldap.port ldap.scope
    ldap.server ldap.tls ldap.uri mongo.db mongo.password mongo.port mongo.user poudriere.config
    poudriere.config_dir redis.db redis.host redis.port solr.backup_path solr.baseurl solr.cores
    solr.dih.import_options solr.host solr.init_script solr.num_backups solr.port
    solr.request_timeout solr.type test.foo virt master_ip master_uri pillar

# Salt rewrites these, even where a file sets them.
rewritten:
    cachedir conf_file extension_modules file_roots log_file pidfile pillar_roots pki_dir sock_dir
    utils_dirs
