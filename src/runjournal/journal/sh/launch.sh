# Runs "$@" in a session of its own, and returns when it lets go of its output.
# Plain & would leave the agent ignoring SIGINT. The second setsid always forks.
_rj_detach() {
  if command -v setsid >/dev/null; then
    _rj_said=$(setsid setsid "$@" </dev/null 2>&1)
  else
    _rj_said=$({ set -m 2>/dev/null; "$@" </dev/null & } 2>&1)
  fi
}
