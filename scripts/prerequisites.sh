# Sourced by scripts/test and .ci/run, from the top of the repository. Names everything that is
# missing and exits, or else sets $python.

missing=0
lack() {
    echo "Missing: $1" >&2
    missing=1
}

command -v cargo >/dev/null || lack "cargo. Install Rust 1.95 or newer: https://rustup.rs"
compiler=${CC:-cc}
command -v "${compiler%% *}" >/dev/null || lack "a C compiler ($compiler). Install gcc or clang."
command -v openssl >/dev/null || lack "openssl, which makes the certificates for the tests of TLS."
command -v git >/dev/null || lack "git, for the tests of gitfs."
command -v gpg >/dev/null || lack "gpg, for the tests of encrypted pillar."

# Salt 3006 and 3007 need modules that Python 3.12 removed, and the pinned packages need 3.11.
python=
for candidate in ${PYTHON:-python3.11 python3 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null; then
        python=$candidate
        break
    fi
done
if [ -z "$python" ]; then
    lack "Python 3.11, the only version that runs all the pinned Salt releases. Put python3.11 on PATH or set PYTHON to its path (with uv: uv python install 3.11)."
elif ! "$python" -c 'import ensurepip, venv' 2>/dev/null; then
    lack "the venv module of $python. On Debian and Ubuntu, install python3.11-venv."
fi

[ "$missing" = 0 ] || exit 1
