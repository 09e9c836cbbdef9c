# Stops every process of a run that can be traced. The wrapper is spared, to write the sentinel.

# Searches the file $1 of every process.
_rj_grep() {
  (cd "$_rj_proc" && printf '%s\n' [0-9]*/"$1" | LC_ALL=C xargs grep "$2" -e "$3")
}

# A line for each process: pid, parent, session (or else group), state, start time.
# Then one for each process with the run's mark in its environment.
_rj_table() {
  if [ -r "$_rj_proc/self/stat" ]; then
    # A process's name may hold any byte, so the pid comes from the file's name.
    _rj_grep stat -H ') ' |
      LC_ALL=C awk '{ pid = $0 + 0; sub(/.*\) /, ""); if (NF > 20) print pid, $2, $4, $1, $20 }'
    # BusyBox's grep looks past a NUL only with -z, or in a build that has no -z.
    if echo x | grep -qz x; then _rj_flags=-zlxF; else _rj_flags=-lF; fi
    _rj_grep environ "$_rj_flags" "$_rj_mark" | sed 's,/.*, marked,'
    # A rented machine has services of its own, which are not the agent's orphans.
    [ ! -e "$_rj_base.contained" ] ||
      for _rj_one in "$_rj_proc"/[0-9]*; do ! kill -0 "${_rj_one##*/}" || echo "${_rj_one##*/} killable"; done
  else
    TZ=UTC LC_ALL=C ps -A -o pid= -o ppid= -o pgid= -o stat= -o lstart= |
      awk '{ print $1, $2, $3, $4, $5 $6 $7 $8 $9 }'
    ps -AEww -o pid= -o command= | LC_ALL=C _rj_mark=$_rj_mark awk '
      index($0 " ", " " ENVIRON["_rj_mark"] " ") { print $1, "marked" }'
  fi
  # Checked last: a helper that the wrapper started after the agent's exit is then never mistaken.
  [ -z "$_rj_spare_patch" ] || [ ! -e "$_rj_base.exit" ] || echo exited
} 2>/dev/null

# Prints pid:start for each process to stop, then "listed" as a witness.
_rj_trace() {
  _rj_table | awk -v wrapper="$_rj_wrapper" -v self="$_rj_self" -v known=" $_rj_known $_rj_noted " '
    $1 == "exited" { exited = 1; next }
    $2 == "marked" { ours[$1] = 1; next }
    $2 == "killable" { killable[$1] = 1; next }
    { parent[$1] = $2; group[$1] = $3; state[$1] = $4; born[$1] = $5; id[$1] = $1 ":" $5 }
    index(known, " " id[$1] " ") { ours[$1] = 1 }
    function below(p, top,  hops) {
      while (p != top && (p in parent) && hops++ < 1000) p = parent[p]
      return p == top
    }
    END {
      if (!(self in parent)) exit
      if (wrapper) ours[wrapper] = 1
      # In a container, whatever has been orphaned since the wrapper began is ours.
      if (wrapper in born) for (p in killable) if ((p in parent) && parent[p] == 1 && born[p] >= born[wrapper])
        if (!below(self, p)) ours[p] = 1
      do {
        grew = 0
        # A session is ours only if we lead it, or nobody does.
        for (p in parent) if ((p in ours) && group[p] > 1 && ((group[p] in ours) || !(group[p] in parent)))
          groups[group[p]] = 1
        for (p in parent) if (!(p in ours) && ((parent[p] in ours) || (group[p] in groups))) ours[p] = grew = 1
      } while (grew)
      for (p in parent)
        if ((p in ours) && p != wrapper && state[p] !~ /^[ZX]/ && !below(p, self))
          if (!(exited && wrapper && below(p, wrapper))) {
            for (depth = 0; (q = depth ? parent[q] : p) in parent && depth < 1000;) depth++
            found[depth] = found[depth] id[p] " "
          }
      # Parents first: an agent that saw its tool die would call its model again.
      for (depth = 0; depth <= 1000; depth++) printf "%s", found[depth]
      print "listed"
    }'
}

_rj_note() {
  umask 077
  _rj_self=$(exec sh -c 'echo $PPID')
  _rj_known= _rj_noted=
  _rj_look
  _rj_trace >>"$_rj_base.noted"
} 2>/dev/null

# SIGTERM would make it kill all in its jail at once.
_rj_is_jail() { read -r _rj_name <"$_rj_proc/$1/comm" && [ "$_rj_name" = bwrap ]; }

# SIGTERM, then SIGKILL after the grace time. Succeeds only once nothing is left.
_rj_stop() {
  umask 077
  # A stop that comes after clean-up must leave nothing. A wrapper makes its marker before it takes the ticket.
  for _rj_sign in "${_rj_base%/*}"/*.ticket "$_rj_base.pid"; do
    [ ! -e "$_rj_sign" ] && [ ! -L "$_rj_sign" ] || true >"$_rj_base.stop"
  done
  _rj_self=$(exec sh -c 'echo $PPID')
  _rj_known= _rj_noted=
  [ ! -e "$_rj_base.noted" ] || read -r _rj_noted <"$_rj_base.noted"
  _rj_since=$(date +%s)
  while :; do
    _rj_look
    # Until then the wrapper may be just about to start the agent.
    if [ "$_rj_state" = gone ] || [ "$_rj_state" = unstarted ] || [ -e "$_rj_base.exit" ]; then
      _rj_over=1
    else
      _rj_over=
    fi
    [ "$_rj_wrapper" = 0 ] || kill -CONT "$_rj_wrapper"
    _rj_found=$(_rj_trace)
    [ "$_rj_over$_rj_found" != 1listed ] || return 0
    _rj_waited=$(($(date +%s) - _rj_since))
    [ "$_rj_waited" -le $((_rj_grace + 5)) ] || return 1
    for _rj_one in ${_rj_found%listed}; do
      case " $_rj_known " in
        *" $_rj_one "*) ;;
        *)
          _rj_is_jail "${_rj_one%%:*}" || { kill -TERM "${_rj_one%%:*}"; _rj_known="$_rj_known $_rj_one"; }
          kill -CONT "${_rj_one%%:*}"
          ;;
      esac
      [ "$_rj_waited" -lt "$_rj_grace" ] || kill -KILL "${_rj_one%%:*}" ||
        # What an agent has begun with sudo, as rented machines allow, only sudo can stop.
        [ ! -e "$_rj_base.contained" ] || sudo -n sh -c "kill -KILL ${_rj_one%%:*}"
    done
    sleep 0.02 || sleep 1
  done
} 2>/dev/null
