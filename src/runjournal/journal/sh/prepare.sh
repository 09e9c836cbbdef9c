# Fills a new workspace and runs the setup commands, with marks in the journal for `formats/setup.py`.

_rj_say() { printf '\n%s %s\n' "$_rj_tag" "$1"; }

# Runs "$@" as step $1. A stop ends the steps.
_rj_step() {
  [ ! -e "$_rj_base.stop" ] || { _rj_code=143; return 1; }
  _rj_say "step $1"
  shift
  ("$@") </dev/null 2>&1
  _rj_code=$?
  [ "$_rj_code" = 0 ] || { _rj_say "failed $_rj_code"; return 1; }
}

_rj_unpack() {
  cd "$_rj_workdir" || return
  cat "${0%.*}".*.part | tar -xof - || return
  rm -f "${0%/*}"/*.part
  # A patch needs a repository, and an agent is used to one.
  [ ! -e .git/HEAD ] && command -v git >/dev/null || return 0
  _rj_jailed sh -c 'git init --quiet --template= && git add --all --force &&
    { git diff --cached --quiet || git -c user.name=runjournal -c user.email= commit --quiet --no-verify -m Start; }' \
    >/dev/null 2>&1 || :
}

_rj_command() { _rj_enter && _rj_jailed sh -c "$1"; }
