#!/usr/bin/env bash
# Runs a command beside a throwaway one-node Slurm, to try `mgce reproduce --executor slurm` without a cluster.
#   scripts/one_node_slurm.sh mgce reproduce main --datasets demo --out results --executor slurm --slurm cpus-per-task=1 mem=4G
# It needs Debian's slurm-wlm. Everything it makes lies in a temporary folder, and stops when the command ends.
set -euo pipefail
PATH=$PATH:/usr/sbin
home=$(mktemp -d)
chmod 755 "$home"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT
read -r controller node < <(python3 -c "
import socket
sockets = [socket.create_server(('127.0.0.1', 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))")

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/munge
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home
SlurmdSpoolDir=$home
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(nproc --all) RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)
PartitionName=all Nodes=node Default=YES State=UP
CONF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
    --pid-file "$home/munged.pid" --seed-file "$home/munged.seed" >>"$home/log" 2>&1 &
for _ in $(seq 100); do [ -S "$home/munge.socket" ] || sleep 0.1; done
slurmctld -D >>"$home/log" 2>&1 &
slurmd -D -N node >>"$home/log" 2>&1 &
idle() { [ "$(sinfo --noheader --format %t 2>/dev/null)" = idle ]; }
for _ in $(seq 30); do idle || sleep 1; done
idle || { echo "Slurm did not start:" >&2; cat "$home/log" >&2; exit 1; }
"$@"
