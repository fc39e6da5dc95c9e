/** Hosts in namespaces of their own, on a bridge in this process's. None has a name, so all end with their processes. */
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const BRIDGE_ADDRESS = '10.77.0.1';

export function shell(script, options) {
  return execFileSync('sh', ['-ec', script], { encoding: 'utf8', stdio: 'pipe', ...options });
}

export class Network {
  #folder;
  #names = '127.0.0.1 localhost\n';
  #count = 0;

  /** `names` are the bridge's own. */
  constructor(folder, names) {
    this.#folder = folder;
    this.#name(BRIDGE_ADDRESS, names.join(' '));
    shell(
      `ip link set lo up
      ip link add bridge0 up type bridge
      ip address add ${BRIDGE_ADDRESS}/24 dev bridge0`,
    );
    this.useNames('hosts');
  }

  /** Makes a file of the folder this process's /etc/hosts. The hosts keep theirs. */
  useNames(file) {
    shell(`mount --bind ${file} /etc/hosts`, { cwd: this.#folder });
  }

  /** It has its own /etc and /var/lib, which are `etc` and `lib` in its `folder`. */
  async addHost(name) {
    const number = ++this.#count;
    const address = `10.77.0.${10 + number}`;
    const folder = join(this.#folder, name);
    for (const path of ['etc/metaq', 'lib/metaq']) mkdirSync(join(folder, path), { recursive: true });
    this.#name(address, name);

    const holding = `touch etc/hosts; mount --bind ../hosts etc/hosts
      mount --rbind etc /etc; mount --bind lib /var/lib; echo; exec sleep infinity`;
    const holder = spawn('unshare', ['--net', '--mount', 'sh', '-ec', holding], {
      cwd: folder,
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    await once(holder.stdout, 'data');
    const enter = ['--target', `${holder.pid}`, '--net', '--mount'];
    shell(`ip link add veth${number} up master bridge0 type veth peer name eth0 netns ${holder.pid}
      nsenter ${enter.join(' ')} sh -ec 'ip link set lo up; ip link set eth0 up; ip address add ${address}/24 dev eth0'`);

    const start = (cwd, command, options) =>
      spawn('nsenter', [...enter, 'env', '-C', cwd, ...command], options);
    return { name, address, folder, start };
  }

  #name(address, names) {
    this.#names += `${address} ${names}\n`;
    writeFileSync(join(this.#folder, 'hosts'), this.#names);
  }
}
