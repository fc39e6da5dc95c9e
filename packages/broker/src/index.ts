export { Broker, type BrokerOptions } from './broker.ts';
export * from './config/index.ts';
export { listenOn } from './network/listen.ts';
export type { Reloadable, Reloaded } from './reload.ts';
