# The parent of the agent. It needs _rj_nonce and the function _rj_agent.

# What the agent may send to its whole process group.
_rj_signals='HUP INT QUIT TERM USR1 USR2 PIPE'

# The first act is atomic, and says who won. Of racing wrappers, one gets past it.
_rj_begin() {
  # Handlers, not ignored signals: the agent would inherit those.
  trap : $_rj_signals
  _rj_identify $$ || { echo "cannot identify a process: neither /proc nor ps works" >&2; exit 1; }
  ln -s "$_rj_id" "$_rj_base.pid" || exit 1
}

# Letting go of the launcher's pipe tells it that the journal exists.
_rj_open() {
  (umask 077 && : >>"$_rj_base.err" && : >>"$_rj_base.ndjson") || exit 1
  exec >/dev/null 2>&1
}

_rj_run() {
  (_rj_agent) >>"$_rj_base.ndjson" 2>>"$_rj_base.err"
  _rj_code=$?
}

# A full disk delays the sentinel, and does not lose it.
_rj_end() {
  while [ -e "$_rj_base.ndjson" ]; do
    printf '{"__exit":%d,"__nonce":"%s"}\n' "$_rj_code" "$_rj_nonce" >>"$_rj_base.ndjson" && break
    sleep 1
  done
}
