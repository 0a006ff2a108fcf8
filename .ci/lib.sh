# Installers for .ci/run and its steps. Each does nothing if its work is done.

# Not under $HOME: when CI is root, servers run as another user, who must reach their programs.
export CI_TOOLS=${CI_TOOLS:-/var/tmp/bucketshift-ci-$(id -u)}
mkdir -p "$CI_TOOLS/bin"
if [ ! -O "$CI_TOOLS" ]; then
	echo "$CI_TOOLS belongs to another user; set CI_TOOLS to a directory of your own" >&2
	exit 1
fi
export PATH=$CI_TOOLS/bin:$PATH:/usr/sbin

# These tests of e2e/crash reach every goroutine of a driver, and the ways in which they end. They run once, with -race.
export RACE_TESTS='^Test(DrivingLeaksNo|CancelRacesCutover|TwoDriversOnOneMove|LostReplyToTheCommit|PauseStops|RollbackOfAReversible|CleanupRacesAMoveBack|BothShardsNameChangedOwnedRows)'

# need_conda_env NAME SPEC... installs conda-forge packages into $CI_TOOLS/NAME.
need_conda_env() {
	local prefix=$CI_TOOLS/$1
	shift
	[ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
	if ! command -v micromamba >/dev/null; then
		echo "CI takes $* from conda-forge, and micromamba is not on the PATH." >&2
		echo "Install micromamba, or run make test, which needs only Go." >&2
		return 1
	fi
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
	echo "$*" >"$prefix/.installed"
}

# need_conda PROGRAM SPEC... also puts that one program on the PATH.
need_conda() {
	need_conda_env "$@"
	ln -sf "$CI_TOOLS/$1/bin/$1" "$CI_TOOLS/bin/$1"
}

# need_apt PROGRAM PACKAGE... installs Debian packages unless the program is on the PATH.
need_apt() {
	command -v "$1" >/dev/null && return
	shift
	local root=(env DEBIAN_FRONTEND=noninteractive)
	[ "$(id -u)" = 0 ] || root=(sudo "${root[@]}")
	"${root[@]}" apt-get update -qq
	"${root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# need_extensions installs pg_partman, pg_cron and PostGIS for the system's PostgreSQL, which the tests run on.
need_extensions() {
	local major extension
	major=$("$(bin/pgbin)/postgres" --version | sed -E 's/[^0-9]*([0-9]+).*/\1/')
	for extension in pg_partman pg_cron postgis; do
		[ -e "/usr/share/postgresql/$major/extension/$extension.control" ] ||
			need_apt no-such-program "postgresql-$major"-{partman,cron,postgis-3,postgis-3-scripts}
	done
}

export -f need_conda_env need_conda need_apt need_extensions
