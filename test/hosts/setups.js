/** Two ways to set up a secured set of three replicas. Commands and settings are read from the docs and from deploy/. */
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { ROOT } from '../../scripts/run.js';
import { shell } from './network.js';

export const ZOOKEEPER_NAMES = ['zk-1.example.com', 'zk-2.example.com', 'zk-3.example.com'];
const ZOOKEEPER_AUTH = 'clients:SECOND-PASSWORD';

const read = (...path) => readFileSync(join(...path), 'utf8');

/** The page's first block of code that has `text`. */
function block(page, text) {
  const blocks = [...read(ROOT, 'docs', page).matchAll(/```\w+\n(.*?)```/gs)].map(([, code]) => code);
  return blocks.find((code) => code.includes(text));
}

function install(host, folder, ini, files) {
  writeFileSync(join(host.folder, 'etc/metaq/server.ini'), ini);
  for (const file of files) copyFileSync(join(folder, file), join(host.folder, 'etc/metaq', file));
}

function clientOptions(folder, zookeeper, user) {
  const auth = { user, password: read(folder, `${user}.password`).trim() };
  return { zookeeper, zookeeperAuth: ZOOKEEPER_AUTH, tls: { ca: read(folder, 'ca.pem') }, auth };
}

async function systemd(network, folder) {
  shell(block('security.md', 'metaq-ca'), { cwd: folder });
  const hash = shell(block('security.md', 'hash-password'), { cwd: folder }).trim();
  shell('openssl rand -hex 24 > operator.password', { cwd: folder });
  const template = block('security.md', '[tls]').replace(/(?<=passwordHash=).*/, hash);
  const unit = read(ROOT, 'deploy/metaq.service');
  const valuesOf = (key) => [...unit.matchAll(new RegExp(`^${key}=(.*)`, 'gm'))].map(([, value]) => value);

  const replicas = [];
  for (const replicaId of [0, 1, 2]) {
    const host = await network.addHost(`mq-${replicaId}.example.com`);
    const ini = template
      .replaceAll('mq-0.example.com', host.name)
      .replace('brokerId=0', `brokerId=0\nreplicaId=${replicaId}\nreplicas=3`);
    install(host, folder, ini, ['ca.pem', `${host.name}.pem`, `${host.name}.key`, 'operator.password']);
    replicas.push({
      host,
      cwd: valuesOf('WorkingDirectory')[0],
      command: valuesOf('ExecStart')[0].split(' '),
      reloads: valuesOf('ExecReload'),
      probes: ['/healthz', '/readyz'].map((path) => `https://${host.name}:8120${path}`),
    });
  }
  const [, zookeeper] = /zk.zkConnect=(.*)/.exec(template);
  const [sender, operator] = ['billing', 'operator'].map((user) => clientOptions(folder, zookeeper, user));
  return { replicas, sender, operator };
}

async function kubernetes(network, folder) {
  shell(block('security.md', 'metaq-ca') + block('deployment.md', 'openssl'), { cwd: folder });
  const zookeeper = `${ZOOKEEPER_NAMES}/pods`;
  const ini = read(ROOT, 'deploy/kubernetes/server.ini')
    .replace('zk.zkConnect=', `$&${zookeeper}`)
    .replace('zk.zkAuth=', '$&brokers:FIRST-PASSWORD')
    .replace('zk.zkClientAuth=', `$&${ZOOKEEPER_AUTH}`);
  const secret = block('deployment.md', 'create secret').match(/(?<=--from-file=)(?!server.ini)\S+/g);
  const objects = parseAllDocuments(read(ROOT, 'deploy/kubernetes/metaq.yaml')).map((each) => each.toJS());
  const { metadata, spec } = objects.find(({ kind }) => kind === 'StatefulSet');
  const [{ args, env, ports, livenessProbe, readinessProbe }] = spec.template.spec.containers;

  const replicas = [];
  for (let index = 0; index < spec.replicas; index++) {
    const fields = {
      "metadata.labels['apps.kubernetes.io/pod-index']": index,
      'metadata.name': `${metadata.name}-${index}`,
      'metadata.namespace': 'default',
    };
    const expand = (_, name) => fields[env.find((each) => each.name === name).valueFrom.fieldRef.fieldPath];
    const host = await network.addHost(`${fields['metadata.name']}.${spec.serviceName}.default.svc`);
    install(host, folder, ini, secret);
    // The kubelet calls a pod by its address.
    const urlOf = ({ httpGet: { scheme, port, path } }) =>
      `${scheme}://${host.address}:${ports.find(({ name }) => name === port).containerPort}${path}`;
    const command = ['metaq', ...args.map((arg) => arg.replace(/\$\((\w+)\)/g, expand))];
    replicas.push({
      host,
      cwd: '/',
      command,
      reloads: [],
      probes: [livenessProbe, readinessProbe].map(urlOf),
    });
  }
  const operator = clientOptions(folder, zookeeper, 'operator');
  return { replicas, sender: operator, operator };
}

export const SETUPS = { systemd, kubernetes };
