export { Broker, type BrokerOptions } from './broker.ts';
export type { Clock } from './clock.ts';
export * from './config/index.ts';
export type { Reloadable, Reloaded } from './config/reload.ts';
export { hashPassword, passwordIn } from './security/passwords.ts';
export type { Principal } from './security/principal.ts';
export { Security } from './security/security.ts';
export { listenOn } from './transport/listen.ts';
