"""The POSIX script that runs on a node, as root. It comes on stdin, so no value shows in a list of processes.

A change's folder under `home` holds each file as it was and as it became, and an `outcome`: armed, kept, or why the
files were put back (asked, crashed, expired, rebooted). While it is armed, the node restores itself.
"""

import shlex
from collections.abc import Sequence

TEXT = r"""
home=/var/lib/kubectl-kproxy
boot_unit=kubectl-kproxy-restore
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 077

say() { printf 'kproxy %s %s\n' "$1" "$(base64 | tr -d '\n')"; }
tell() { printf %s "$2" | say "$1"; }
fail() { tell error "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }
has_systemd() { [ -d /run/systemd/system ]; }
now() { cut -d. -f1 /proc/uptime; }
value() { cat "$@" 2>/dev/null || :; }
note() { printf '%s\n' "$2" >"$1.new" && mv -f "$1.new" "$1"; }
property() { systemctl show -p "$2" "$1" | sed 's/^[^=]*=//'; }
same() { if [ -e "$1" ]; then cmp -s "$1" "$2"; else [ ! -e "$2" ]; fi; }
lock() { mkdir -p "$home" && exec 9>"$home/lock" && flock 9 || fail "cannot write in $home"; }
unlock() { exec 9>&-; }
each() { for entry in "$dir"/*.path; do [ ! -e "$entry" ] || "$1" "${entry%.path}" "$(cat "$entry")" || return; done; }

# Inspecting. None of this writes, except for noting a service's first process and the extending of the timer.

hello() {
  [ "$(id -u)" = 0 ] || fail "the shell runs as $(id -un), not as root"
  for tool in base64 cmp flock setsid; do has $tool || fail "it has no $tool"; done
  tell hostname "$(uname -n)"
  tell machine "$(value /etc/machine-id)"
  tell armed "$(value $home/armed)"
}

services() {
  if has_systemd; then
    for unit in $(systemctl list-units --all --plain --no-legend "$1.service" | awk '$3 != "inactive" {print $1}'); do
      tell systemd "${unit%.service}"
      systemctl cat "$unit" | say unit
      property "$unit" EnvironmentFiles | sed 's/ (ignore_errors=.*//' | say env-files
      tell stale "$(property "$unit" NeedDaemonReload)"
    done
  else
    for file in /run/openrc/started/$1; do
      [ -e "$file" ] || continue
      tell openrc "${file##*/}"
      say unit <"/etc/init.d/${file##*/}"
      printf '%s\n' /etc/environment "/etc/rancher/k3s/${file##*/}.env" | say env-files
      tell stale no
    done
  fi
}

files() {
  for path; do
    if [ -f "$path" ]; then tell path "$path"; say text <"$path"; fi
  done
}

drop_ins() {
  for file in "$1"/* "$1"/.[!.]*; do
    case $file in *.[yY][mM][lL] | *.[yY][aA][mM][lL]) files "$file" ;; esac
  done
}

saved() { dir=$home/$1; each tell_saved; tell outcome "$(value "$dir/outcome")"; }
tell_saved() {
  for side in before after; do
    if [ -e "$1.$side" ]; then tell "$side" "$2"; say "$side-text" <"$1.$side"; else tell "no-$side" "$2"; fi
  done
}

process_of() {
  if has_systemd; then property "$1" MainPID; else value "/run/openrc/options/$1/child_pid"; fi
}

# Sets `id` to what tells this start of the service from any other, and `phase` to up, starting or down.
inspect_service() {
  if has_systemd; then
    shown=$(systemctl show -p InvocationID -p ActiveState -p SubState "$1")
    id=$(printf '%s\n' "$shown" | sed -n 's/^InvocationID=//p')
    case $shown in
      *SubState=auto-restart* | *ActiveState=failed* | *ActiveState=inactive*) phase=down ;;
      *ActiveState=active*) phase=up ;;
      *ActiveState=deactivating*) phase=starting id= ;;
      *) phase=starting ;;
    esac
  else
    id=$(process_of "$1") phase=down
    if [ -n "$id" ] && [ -e "/proc/$id/exe" ]; then phase=up; fi
  fi
}

# A kubelet exits if containerd does not serve it yet, which nothing announces. As at a boot, its unit then starts it
# again: kubeadm's after 10 s.
may_start_again() {
  [ "$1" = kubelet ] && grep -qw containerd "$dir/units" && [ "$(date +%s)" -lt $(($(value "$dir/restarted") + 15)) ]
}

# Since our restart: running, starting or crashed.
condition() {
  result=running
  for unit in $(value "$dir/units"); do
    inspect_service "$unit"
    if [ ! -e "$dir/first.$unit" ]; then
      if [ -z "$id" ] || [ "$id" = "$(value "$dir/old.$unit")" ]; then result=starting; continue; fi
      if may_start_again "$unit"; then [ $phase = up ] || result=starting; continue; fi
      note "$dir/first.$unit" "$id"
    fi
    if [ $phase = down ] || [ "$id" != "$(cat "$dir/first.$unit")" ]; then echo crashed; return; fi
    [ $phase = up ] || result=starting
  done
  echo $result
}

log() {
  [ -e "$dir/restarted" ] || return 0
  for unit in $(value "$dir/units"); do
    if has_systemd; then
      journalctl -q -o cat -n 300 --since "@$(cat "$dir/restarted")" "_SYSTEMD_UNIT=$unit.service" 2>/dev/null
    fi
    tail -c "+$(($(cat "$dir/logged.$unit") + 1))" "/var/log/$unit.log" 2>/dev/null | tail -n 300
  done
  :
}

# state TOKEN SECONDS: with seconds, the timer starts anew.
state() {
  dir=$home/$1
  [ -d "$dir" ] || return 0
  lock
  if [ "$2" != 0 ] && [ "$(value $home/armed)" = "$1" ]; then note "$dir/deadline" $(($(now) + $2)); fi
  found=$(condition)
  tell outcome "$(value "$dir/outcome")"
  tell condition "$found"
  tell restarted "$(value "$dir/restarted")"
  if [ "$found" = crashed ]; then log; else value "$dir/log"; fi | say log
  unlock
}

active() { inspect_service "$1"; tell active $phase; }

pages() {
  has curl || has wget || return 0
  for page in metrics proxyMode configz; do
    if has curl; then curl -q -gsf -m 5 --noproxy '*' "$1/$page"; else http_proxy= wget -q -T 5 -O- "$1/$page"; fi |
      say "$page"
  done
}

environment() {
  pid=
  if [ -n "$1" ]; then pid=$(process_of "$1"); else
    # The pods of a traffic probe run kube-proxy too, on a config that never comes. And a child that is about to
    # become iptables still has its name, as has one that has ended, and has no arguments left.
    for name in $(grep -lx kube-proxy /proc/[0-9]*/comm 2>/dev/null); do
      read -r _ _ _ parent _ 2>/dev/null <"${name%comm}stat" && ! grep -qsx kube-proxy "/proc/$parent/comm" || continue
      case $(value "${name%comm}cmdline" | tr '\0' ' ') in
        '' | */dev/stdin*) ;;
        *) pid=$(basename "${name%/comm}") ;;
      esac
    done
  fi
  value "/proc/$pid/environ" | say environment
}

containerd_config() { containerd --config "$1" config dump | say config; }
sandbox_images() { ctr -n k8s.io containers ls "labels.\"io.kubernetes.pod.uid\"==$1" | say containers; }

# Changing.

begin() {
  trap '' HUP PIPE
  lock
  dir=$home/$1 staged=$home/staged count=0
  other=$(value $home/armed)
  [ "${other:-$1}" = "$1" ] || fail "another change is still on trial there"
  rm -rf "$staged" && mkdir "$staged" && printf '%s\n' "$2" >"$staged/units" || fail "cannot write in $home"
}

# stage PATH OLD NEW: each in base64, or - for no file.
stage() {
  count=$((count + 1)) && entry=$staged/$count
  printf %s "$1" >"$entry.path" || fail "cannot write in $home"
  [ "$2" = - ] || printf %s "$2" | base64 -d >"$entry.before" || fail "cannot write in $home"
  [ "$3" = - ] || printf %s "$3" | base64 -d >"$entry.after" || fail "cannot write in $home"
  same "$entry.before" "$1" || fail "someone else has changed $1 since it was read"
  [ -d "${1%/*}" ] || : >"$entry.folder"
}

# With its folder, if one of our changes made that and it is empty again.
remove() {
  rm -f "$1" || return
  for mark in $home/*/*.folder; do
    [ "$(value "${mark%folder}path")" != "$1" ] || rmdir "${1%/*}" 2>/dev/null || :
  done
}

# The temporary name has a dot in front and no known ending, so neither the kubelet nor k3s reads it.
put() {
  if [ ! -e "$1" ]; then remove "$2"; return; fi
  target=$2
  if [ -L "$2" ]; then target=$(readlink -f "$2"); fi
  temporary=${target%/*}/.${target##*/}.kproxy
  (umask 022 && mkdir -p "${target%/*}") && { [ ! -e "$target" ] || cp -p "$target" "$temporary"; } &&
    cat "$1" >"$temporary" && sync "$temporary" && mv -f "$temporary" "$target" && return
  rm -f "$temporary"
  return 1
}
put_new() { put "$1.after" "$2"; }
put_old() {
  if same "$1.before" "$2"; then return; fi
  if ! same "$1.after" "$2"; then printf '%s\n' "$2" >>"$dir/conflicts"; return; fi
  put "$1.before" "$2"
}

# A blocking restart can wait for ever.
restart() {
  note "$dir/restarted" "$(date +%s)"
  for unit in $(value "$dir/units"); do
    inspect_service "$unit"
    note "$dir/old.$unit" "$id"
    note "$dir/logged.$unit" "$(stat -c %s "/var/log/$unit.log" 2>/dev/null || echo 0)"
    rm -f "$dir/first.$unit"
    if has_systemd; then
      systemctl reset-failed "$unit"
      systemctl restart --no-block "$unit"
    else
      detached rc-service "$unit" restart
    fi
  done
}

# Out of the caller's session and control groups, which may be a pod's.
detached() {
  setsid sh -c 'for f in /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/*/cgroup.procs; do
    [ ! -w "$f" ] || echo $$ >"$f"; done; exec "$@"' - "$@" </dev/null >/dev/null 2>&1 9>&- &
}

arm() {
  note $home/script "$script" && note $home/armed "${dir##*/}" && note "$dir/outcome" armed || return
  units=$(for unit in $(cat "$dir/units") kubelet; do printf '%s ' "$unit${1-}"; done)
  if has_systemd; then
    boot_file=/etc/systemd/system/$boot_unit.service boot_link=/etc/systemd/system/multi-user.target.wants
    printf '%s\n' '[Unit]' "Before=$units" "RequiresMountsFor=$home" \
      '[Service]' Type=oneshot "ExecStart=/bin/sh -c '. $home/script; boot'" >$boot_file && chmod 644 $boot_file
  else
    boot_file=/etc/init.d/$boot_unit boot_link=/etc/runlevels/default
    printf '%s\n' '#!/sbin/openrc-run' "depend() { after localmount; before $units; }" \
      "start() { /bin/sh -c '. $home/script; boot'; }" >$boot_file && chmod 755 $boot_file
  fi && (umask 022 && mkdir -p $boot_link) && ln -sf $boot_file $boot_link/ &&
    sync $home/script $home/armed "$dir"/* "$dir" $home $boot_file $boot_link || return
  if has_systemd; then
    systemd-run -q --description="kubectl kproxy: restore unless confirmed" \
      /bin/sh -c ". $home/script; guard ${dir##*/}" 9>&-
  else
    detached sh -c ". $home/script; guard ${dir##*/}"
  fi
}

disarm() {
  note "$dir/outcome" "$1" && sync "$dir/outcome" || return
  [ "$(value $home/armed)" = "${dir##*/}" ] || return 0
  rm -f $home/armed /etc/systemd/system/$boot_unit.service /etc/init.d/$boot_unit \
    /etc/systemd/system/multi-user.target.wants/$boot_unit.service /etc/runlevels/default/$boot_unit
}

# commit SECONDS. On a second try of one change, the files from before the first stay the way back.
commit() {
  case $(value "$dir/outcome") in
    armed | kept) [ $count = 0 ] || fail "someone else has changed its files since they were written" ;;
    *) rm -rf "$dir" && mv "$staged" "$dir" || fail "cannot write in $home" ;;
  esac
  rm -rf "$staged" "$dir/log"
  note "$dir/deadline" $(($(now) + $1))
  if has_systemd; then arm .service; else arm; fi || { disarm asked; fail "the timer could not be armed"; }
  each put_new || { each put_old; disarm asked; fail "its files could not be written"; }
  restart
  ls -dt $home/*/ | tail -n +51 | while read -r old; do rm -rf "$old"; done
  unlock
}

roll_back() {
  log >"$dir/log"
  rm -f "$dir/conflicts"
  each put_old || return
  disarm "$1"
  restart
}

guard() {
  dir=$home/$1
  while sleep 1; [ "$(value $home/armed)" = "$1" ]; do
    lock
    if [ "$(value $home/armed)" != "$1" ]; then :
    elif [ "$(condition)" = crashed ]; then roll_back crashed
    elif [ "$(now)" -ge "$(cat "$dir/deadline")" ]; then roll_back expired
    fi
    unlock
  done
}

boot() {
  [ -s $home/armed ] || return 0
  dir=$home/$(cat $home/armed)
  rm -f "$dir"/first.* "$dir"/old.*
  each put_old && disarm rebooted
}

keep() {
  dir=$home/$1
  lock
  if [ "$(value "$dir/outcome")" = armed ] && [ "$(condition)" = running ]; then disarm kept; fi
  unlock
}

# rebase TOKEN PATH BEFORE AFTER: both sides with what someone else has added since, in base64.
rebase() {
  lock
  for entry in "$home/$1"/*.path; do
    [ "$(value "$entry")" = "$2" ] || continue
    printf %s "$3" | base64 -d >"${entry%path}before" && printf %s "$4" | base64 -d >"${entry%path}after" ||
      fail "cannot write in $home"
  done
  unlock
}

restore() {
  dir=$home/$1
  [ -d "$dir" ] || return 0
  trap '' HUP PIPE
  lock
  case $(value "$dir/outcome") in
    armed | kept) roll_back asked || fail "its files could not be put back" ;;
    *) if [ -s "$dir/conflicts" ]; then roll_back asked; elif [ "$(condition)" = crashed ]; then restart; fi ;;
  esac
  value "$dir/conflicts" | say conflicts
  unlock
}
"""


def calling(calls: Sequence[Sequence[str]]) -> str:
    """Return the shell input that makes these calls. It is in braces, so nothing runs until all of it has arrived."""
    lines = "\n".join(map(shlex.join, calls))
    return f'{{ script={shlex.quote(TEXT)}\neval "$script"\n{lines}\ntell end ""\nexit 0\n}} </dev/null\n'
