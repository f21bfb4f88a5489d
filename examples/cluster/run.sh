#!/usr/bin/env bash
# Runs replicas of `kvsift serve` behind HAProxy, with one store. The arguments go to each replica:
#
#   examples/cluster/run.sh -m model.gguf --kv-memory 1GiB -t 4
#
# If clients reach it by a name other than localhost, add --api-key KEY or --allow-origin http://NAME.
#
#   LISTEN    where clients connect [127.0.0.1:8080]
#   REPLICAS  how many to start on this machine [2]
#   PEERS     HOST:PORT of those that run on other machines, with spaces
#   STORE     a folder or s3://BUCKET/PREFIX [kvsift-cache]
#   KVSIFT    the program [build/kvsift]
set -euo pipefail
here=$(dirname "$0")
export LISTEN=${LISTEN:-127.0.0.1:8080} PATH=$PATH:/usr/sbin
command -v haproxy >/dev/null || { echo "run.sh needs HAProxy 2.6 or later: apt install haproxy" >&2 && exit 2; }

work=$(mktemp -d)
replicas=()
proxy=
finish() {
  # The replicas first, so that the replies that they finish still get through.
  if ((${#replicas[@]} > 0)); then
    kill "${replicas[@]}" 2>/dev/null || true
    wait "${replicas[@]}" || true
  fi
  if [[ -n $proxy ]] && kill "$proxy" 2>/dev/null; then wait "$proxy" || true; fi
  rm -r "$work"
}
trap finish EXIT
trap 'exit 0' INT TERM
# Each child gets its own process group, so Ctrl-C reaches only this script: a second signal would cut a drain short.
set -m

cat "$here/haproxy.cfg" >"$work/haproxy.cfg"
for ((number = 1; number <= ${REPLICAS:-2}; ++number)); do
  log=$work/replica$number
  : >"$log"
  "${KVSIFT:-$here/../../build/kvsift}" serve "$@" --port 0 --cache-dir "${STORE:-kvsift-cache}" \
    2> >(tee "$log" | sed -u "s|listening on http://|at |; s|^|replica$number: |" >&2) &
  replicas+=($!)
  until address=$(grep -oP 'listening on http://\K[^,]+(?=,)' "$log"); do
    kill -0 "${replicas[-1]}" 2>/dev/null || exit 1
    sleep 0.1
  done
  echo "replica$number is process ${replicas[-1]}" >&2
  echo "    server replica$number $address" >>"$work/haproxy.cfg"
done
for peer in ${PEERS:-}; do echo "    server $peer $peer" >>"$work/haproxy.cfg"; done

haproxy -db -f "$work/haproxy.cfg" &
proxy=$!
until (: <>"/dev/tcp/${LISTEN%:*}/${LISTEN##*:}") 2>/dev/null; do
  kill -0 "$proxy" 2>/dev/null || exit 1
  sleep 0.1
done
echo "listening on http://$LISTEN" >&2
wait "$proxy"
