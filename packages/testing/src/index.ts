export { type Cluster, type ClusterOptions, startCluster } from './cluster.ts';
export type { LocalBroker } from './local-broker.ts';
export { makeCertificate } from './secured.ts';
export type { Settings } from './settings.ts';
