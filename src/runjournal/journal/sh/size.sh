# Sets _rj_size to the length of the file $1, or to -1 if there is none. Fails if there is no telling.
# BusyBox's wc reads the whole file, and stat differs between systems.
_rj_measure() {
  if [ -s "$1" ]; then
    set -- $(unset BLOCK_SIZE LS_BLOCK_SIZE; LC_ALL=C ls -lnL "$1" 2>/dev/null)
    _rj_size=$5
    [ -n "$5" ]
  elif [ -e "$1" ]; then _rj_size=0
  else _rj_size=-1
  fi
}
