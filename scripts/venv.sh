# Sourced by the other scripts. Goes to the checkout's root, and keeps what they install under .tools/.
set -eu
cd "$(dirname "$0")/.."
unset PYTHONDONTWRITEBYTECODE # an installed package has its bytecode; without it, every process compiles runtab anew

# use_venv NAME PIP_ARGUMENTS...: installs once, and again whenever the dependencies change.
use_venv() {
    venv="$PWD/.tools/$1"
    shift
    wanted="$venv $* $(cat pyproject.toml scripts/constraints.txt | cksum)"
    if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $venv" >&2
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint scripts/constraints.txt "$@"
        echo "$wanted" >"$venv/installed"
    fi
    export PATH="$venv/bin:$PATH"
}

# use_npm NAME VERSION
use_npm() {
    modules="$PWD/.tools/npm/$1-$2"
    [ -d "$modules/node_modules/$1" ] || npm install --silent --no-fund --no-audit --prefix "$modules" "$1@$2" >&2
    export PATH="$modules/node_modules/.bin:$PATH"
}
