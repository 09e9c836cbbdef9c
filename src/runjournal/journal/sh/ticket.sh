# The wrapper of a host's run. This script is the ticket, $0: no ticket, no start.

# SIGALRM calls it off. The mark lets a stop find it after the wrapper's death.
_rj_timer() {
  trap 'kill -9 $!; exit' ALRM
  [ ! -e "$_rj_base.exit" ] || exit
  (export "$_rj_mark"; exec sleep "$_rj_timeout") &
  wait $! && [ ! -e "$_rj_base.exit" ] || exit
  trap - ALRM
  (umask 077; : >"$_rj_base.timeout")
  _rj_stop
}

_rj_refuse() { printf '%s\n' "$2"; exit "$1"; }
_rj_check() {
  _rj_enter 2>/dev/null || _rj_refuse 1 "the workspace $_rj_workdir is not a folder"
  case $_rj_program in
    */*) [ -e "$_rj_program" ] ;;
    *) command -v -- "$_rj_program" >/dev/null ;;
  esac || _rj_refuse 127 "command not found: $_rj_program$_rj_hint"
  case $_rj_program in
    */*) [ -f "$_rj_program" ] && [ -x "$_rj_program" ] || _rj_refuse 126 "not an executable file: $_rj_program" ;;
  esac
}
# It changes nothing, so every launch of a ticket that cannot work hears why. Setup may yet bring the program.
[ -n "$_rj_tag" ] || _rj_why=$(_rj_check) || { printf 'refused %s %s\n' "$?" "$_rj_why"; exit 1; }

_rj_begin
# Clean-up removes the ticket before the marker, so a wrapper that was paused until then ends here.
[ -e "$0" ] || { rm -f "$_rj_base.pid"; exit 1; }
exec <"${0%.*}.stdin"
# A host that died before its commit has left a ticket too.
rm -rf "${0%/*}"/*.door "${0%/*}"/*.ticket "${0%/*}"/*.stdin
if [ -n "$_rj_inbox" ]; then
  (umask 077 && mkdir "$_rj_inbox" && mkfifo "$_rj_inbox/bell" "$_rj_inbox/stdin") || exit 1
fi
[ -z "$_rj_contained" ] || : >"$_rj_base.contained"
# While this is there, no agent has worked. The journal's own marks can be lost.
[ -z "$_rj_tag" ] || true >"$_rj_base.preparing"
_rj_open

if [ -n "$_rj_timeout" ]; then
  # From its first moment, the timer ignores an agent's `kill 0`.
  trap '' $_rj_signals
  _rj_timer </dev/null &
  _rj_timer_pid=$!
  trap : $_rj_signals
fi
_rj_before= _rj_was=
if [ -z "$_rj_tag" ] ||
  { _rj_prepare && _rj_step 0 _rj_check && rm -f "$_rj_base.preparing" && _rj_say ready; } >>"$_rj_base.ndjson"; then
  if [ -n "$_rj_diff" ] && _rj_in_git; then _rj_before=$(_rj_with_git "$_rj_first" "$_rj_own") || _rj_before=; fi
  [ -z "$_rj_rm" ] || [ -n "$_rj_before" ] || _rj_was=$(_rj_sum before)
  if [ -e "$_rj_base.stop" ]; then _rj_code=143
  elif [ -z "$_rj_inbox" ]; then _rj_run
  else _rj_feed; _rj_run; _rj_end_feed
  fi
fi

umask 077
true >"$_rj_base.exit"
[ -z "$_rj_timeout" ] || [ -e "$_rj_base.timeout" ] || kill -ALRM "$_rj_timer_pid"
# A host may come much later, and dates the end by this.
date +%s >>"$_rj_base.exit"
[ -z "$_rj_before" ] || _rj_patch
[ -z "$_rj_was" ] || [ "$_rj_was" != "$(_rj_sum after)" ] || { mkdir -p "$_rj_base.git" && true >"$_rj_base.git/patch"; }
_rj_end
