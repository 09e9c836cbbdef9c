# Who a wrapper is, and whether it lives. Every name begins with _rj_, so that none is
# a variable that the agent inherits.

# Sets _rj_id to pid:start:boot for the process $1. Returns 1 if it is gone, 2 if there is no telling.
_rj_identify() {
  if [ -r "$_rj_proc/self/stat" ]; then
    [ -e "$_rj_proc/$1" ] || return 1
    read -r _rj_stat <"$_rj_proc/$1/stat" || return 2
    _rj_boot=
    read -r _rj_boot <"$_rj_proc/sys/kernel/random/boot_id"
    set -- "$1" ${_rj_stat##*) }
    _rj_id=$1:${21}:$_rj_boot
  else
    kill -0 "$1" || return 1
    set -- "$1" $(TZ=UTC LC_ALL=C ps -o stat= -o lstart= -p "$1")
    [ $# -gt 2 ] || return 2
    _rj_id=$1:$3$4$5$6$7:
  fi
  case $2 in Z* | X*) return 1 ;; esac
} 2>/dev/null

# Sets _rj_state to unstarted, alive, gone or unknown, and _rj_wrapper to the pid of a live wrapper.
_rj_look() {
  _rj_wrapper=0
  _rj_state=unstarted
  [ -L "$_rj_base.pid" ] || return 0
  _rj_state=unknown
  _rj_owner=$(readlink "$_rj_base.pid") || return 0
  _rj_state=gone
  [ "$_rj_owner" != revoked ] || return 0
  _rj_identify "${_rj_owner%%:*}"
  case $? in
    0) [ "$_rj_id" != "$_rj_owner" ] || { _rj_state=alive; _rj_wrapper=${_rj_owner%%:*}; } ;;
    2) _rj_state=unknown ;;
  esac
}
