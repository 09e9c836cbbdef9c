# Runs "$@" in a session of its own, and returns when it lets go of its output.
# Plain & would leave the agent ignoring SIGINT. BusyBox's setsid has no -f, but the second of two always forks.
# macOS has no setsid, but has perl. With neither, job control gives at least a process group.
_rj_detach() {
  if command -v setsid >/dev/null; then
    _rj_hear setsid -f "$@" || _rj_hear setsid setsid "$@"
  elif command -v perl >/dev/null; then
    _rj_hear perl -MPOSIX=setsid -e 'defined($_ = fork) or die $!; exit if $_; setsid; exec @ARGV; die $!' "$@"
  else
    _rj_hear sh -c 'set -m 2>/dev/null; "$@" &' sh "$@"
  fi
}

_rj_hear() { _rj_said=$("$@" </dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-); }
