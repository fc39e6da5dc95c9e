export { Broker, type BrokerOptions } from './broker.ts';
export * from './config/index.ts';
export { listenOn } from './network/listen.ts';
