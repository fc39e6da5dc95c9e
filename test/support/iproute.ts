import { QUIET_INSTALL, systemProgram } from './system-program.ts';

export const IP = systemProgram(
  'iproute2',
  ['ip'],
  { apt: [`${QUIET_INSTALL} iproute2`], brew: 'iproute2mac' },
  () => ['/usr/sbin'],
);
