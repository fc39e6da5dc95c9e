export * from './broker-config.ts';
export { describeConfig } from './describe.ts';
export { bindHost, isLoopback } from './exposure.ts';
export { formatIni } from './format-ini.ts';
export { loadConfig } from './load.ts';
export type { ConfigObject, Overrides, SectionObject, SettingValue } from './objects.ts';
export { nextRetentionRun } from './schedule.ts';
export { checkStartable } from './startable.ts';
export type { DeletePolicy } from './values.ts';
