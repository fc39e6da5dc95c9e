// Every export is a fault.
export * from './clients.ts';
export * from './membership.ts';
export * from './replicas.ts';
export * from './zookeeper.ts';
